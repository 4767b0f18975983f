"""The training loss: a weighted sum of named terms, with unknown cells masked."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import paddle
from paddle import Tensor

from ..core.errors import UserError, listed
from ..core.labels import UNKNOWN, LabelSpace, Span
from ..core.plugins import bind_plugin, is_plugin
from ..data.loader import Batch
from ..metrics.arrays import block_rows, ratio
from ..runtime.device import upload
from .config import LossParams, Term
from .distillation import Distillation
from .losses import BINARY_LOSSES, SOFTMAX_LOSSES, LabelCounts

_UNWEIGHTED = ("bce", "cross_entropy")
_TRIED_LOGITS = np.linspace(-10, 10, 801)[:, None]


class _Piece:
    """The outputs that one call of a loss covers: one softmax, or all binary attributes."""

    def __init__(self, name: str, term: Term, spans: list[Span], labels: np.ndarray) -> None:
        """`name` is the term's, and `labels` are those of the train split."""
        self.name, self.smoothing, self.columns = name, term.smoothing, [s.column for s in spans]
        self.places = places = np.concatenate([np.arange(s.start, s.stop) for s in spans])
        runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
        self.outputs = [(int(run[0]), int(run[-1]) + 1) for run in runs]
        self.widths = [len(places), len(spans)]  # of the two arrays of `targets`
        binary, values = name == "binary", labels[:, self.columns]
        known = values != UNKNOWN
        yes = (values == 1).sum(0) if binary else np.bincount(values[known], None, len(places))
        numbers = (yes, known.sum(0) - yes, ratio(yes, known.sum(0)))
        self.counts = LabelCounts(*(upload(number.astype(np.float32)) for number in numbers))
        if is_plugin(term.type):
            key = f"train.loss.{name}"
            self.loss = bind_plugin(term.type, term.args, key, "logits", "targets", "counts")
        else:
            built_in = BINARY_LOSSES if binary else SOFTMAX_LOSSES
            self.loss = partial(built_in[term.type], **term.full_args)

    def targets(self, labels: np.ndarray, fractions: np.ndarray) -> list[np.ndarray]:
        """The smoothed targets; and the cells' weights: the image's fraction, or 0 if unknown."""
        binary, values = self.name == "binary", labels[:, self.columns]
        hot = values == (1 if binary else np.arange(self.widths[0]))
        even = 0.5 if binary else 1 / hot.shape[1]
        targets = hot * (1 - self.smoothing) + self.smoothing * even
        # The mask comes from the labels as they were, so smoothing cannot revive an unknown cell.
        known = values != UNKNOWN
        if not binary and not known.all():
            targets[~known[:, 0]] = even  # a loss may divide by the targets' sum
        return [targets, known * fractions[:, None]]

    def total(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the cells' losses."""
        own = logits  # where that is all of them, a copy would only cost host time
        if self.outputs != [(0, logits.shape[1])]:
            # Slices, since a repeatable GPU runs the gradient of `index_select` on one thread.
            own = paddle.concat([logits[:, start:stop] for start, stop in self.outputs], axis=1)
        return (self._checked_loss(own, targets) * weights).sum()

    def shift(self, weight: float, plain: float) -> np.ndarray:
        """[own outputs]: what this loss adds to the logits, over those of true probabilities.

        It counts `weight` times, beside `plain` times an unweighted one, which a teacher's is.
        """
        width = self.widths[0]
        if self.name == "binary":  # the logit that the loss likes best when yes is as likely as no
            logits = _TRIED_LOGITS.repeat(width, axis=1)
            sides = (np.full(logits.shape, y) for y in (self.smoothing / 2, 1 - self.smoothing / 2))
            losses = weight * sum(self._cells(logits, targets) for targets in sides)
            losses += plain * (np.logaddexp(0, logits) + np.logaddexp(0, -logits))
            best = losses <= np.nanmin(losses, axis=0) + 1e-6 * np.abs(losses[len(losses) // 2])
            return ratio((best * logits).sum(axis=0), best.sum(axis=0))
        costs = []  # of each class at equal logits, which go as its weight (Menon et al. 2021)
        for classes in np.array_split(np.arange(width), -(-width // block_rows(width))):
            hot = classes[:, None] == np.arange(width)
            targets = hot * (1 - self.smoothing) + self.smoothing / width
            costs.append(self._cells(np.zeros(hot.shape), targets).sum(axis=1))
        cost = weight * np.nan_to_num(np.concatenate(costs), posinf=0) + plain * np.log(width)
        return np.log(np.where(cost > 0, ratio(cost, cost.max()), 1))

    def _cells(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        tensors = (upload(array.astype(np.float32)) for array in (logits, targets))
        return self._checked_loss(*tensors).numpy().astype(np.float64)

    def _checked_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A loss that was already averaged would broadcast over the mask, and defeat it."""
        cells, shape = self.loss(logits, targets, self.counts), list(logits.shape)
        found = list(cells.shape) if isinstance(cells, Tensor) else type(cells).__name__
        if found == shape:
            return cells
        if self.name != "binary" and found in (shape[:1], [shape[0], 1]):
            return cells.reshape([shape[0], 1])
        raise UserError(
            f"train.loss.{self.name}: the loss gave {found or 'one number'} for logits of {shape}. "
            "It must give one value a cell, not a sum or a mean, so that unknown ones are masked."
        )


class Objective:
    def __init__(
        self,
        params: LossParams,
        space: LabelSpace,
        train_labels: np.ndarray,
        aux_names: Sequence[str] = (),
        distillation: Distillation | None = None,
        heads: Sequence[str] = ("",),
        stronger_heads: Sequence[str] = (),
    ) -> None:
        """Each head after the first, and each auxiliary output, repeats the terms as NAME_TERM."""
        spans = {
            "label": space.class_spans,
            "binary": space.binary,
            "many_valued": space.many_valued,
        }
        terms: dict[str, Term] = {name: getattr(params, name) for name in spans if spans[name]}
        taught = distillation is not None and distillation.weight > 0
        if not taught and not any(term.weight for term in terms.values()):
            raise UserError(f"train.loss: each term that applies ({listed(terms)}) has weight 0.")
        _check_aux(params.aux, aux_names)
        outputs = {"": 1.0} | {f"{name}_": 1.0 for name in (*heads[1:], *stronger_heads)}
        outputs |= {f"{name}_": params.aux[name] for name in aux_names}
        own = {name: term.weight for name, term in terms.items()}
        own |= {"distill": distillation.weight} if distillation else {}
        self.names = [prefix + name for prefix in outputs for name in own]
        weights = np.outer(list(outputs.values()), list(own.values())).ravel().astype(np.float32)
        self._device_weights = upload(weights)
        # Heads each learn as if alone, and the loss that is shown is the mean of `heads`.
        self.weights = weights / len(heads)
        self.weights[len(own) * len(heads) : len(own) * (len(heads) + len(stronger_heads))] = 0
        self._distillation, self._outputs = distillation, len(outputs)
        self._columns = [[span.column for span in spans[name]] for name in terms]
        self._pieces = [
            [_Piece(name, term, spans[name], train_labels)]
            if name == "binary"
            else [_Piece(name, term, [span], train_labels) for span in spans[name]]
            for name, term in terms.items()
        ]
        # Validation and the saved model take it out, so their likeliest answer is the true one.
        self.shift = np.zeros(space.width, np.float32)
        for term, pieces in zip(terms.values(), self._pieces, strict=True):
            for piece in pieces if term.type not in _UNWEIGHTED else ():
                self.shift[piece.places] = piece.shift(term.weight, own.get("distill", 0.0))

    def labelled(self, labels: np.ndarray) -> np.ndarray:
        """[terms]: how many of these images have a known cell in each term."""
        counts = [(labels[:, c] != UNKNOWN).any(axis=1).sum() for c in self._columns]
        return np.tile([*counts, len(labels)] if self._distillation else counts, self._outputs)

    def targets(self, batch: Batch, labelled: np.ndarray) -> np.ndarray:
        """float32 [images, columns]: all that `terms` needs of a batch, so that it is one upload.

        `labelled` counts the update's images, over all its micro-batches and processes, so that
        the parts add up to what one large batch gives.
        """
        sides = [(batch.labels, np.ones(len(batch.labels)))]
        if batch.partners is not None and batch.fractions is not None:
            # Losses are mixed, not targets: each side has its own unknown cells.
            own = batch.fractions
            sides = [(batch.labels, own), (batch.labels[batch.partners], 1 - own)]
        arrays = [
            array
            for pieces, count in zip(self._pieces, labelled, strict=False)
            for piece in pieces
            for labels, fractions in sides
            for array in piece.targets(labels, fractions / max(count, 1))
        ]
        if self._distillation:
            arrays.append(self._distillation.targets(batch, labelled[-1]))
        return np.concatenate(arrays, axis=1, dtype=np.float32)

    def terms(self, logits: Sequence[Tensor], targets: Tensor) -> Tensor:
        """[terms]: this batch's part of each term's mean over a whole update.

        `logits` are the main ones, then the auxiliary ones.
        """
        if self._distillation:
            targets, soft = paddle.split(targets, [-1, self._distillation.width], axis=1)
        widths = [piece.widths for pieces in self._pieces for piece in pieces]
        sides = targets.shape[1] // sum(map(sum, widths))
        arrays = paddle.split(targets, [width for pair in widths for width in pair * sides], axis=1)
        totals = []
        for head in logits:
            head, unread = head.astype("float32"), iter(arrays)
            for pieces in self._pieces:
                parts = [
                    piece.total(head, next(unread), next(unread))
                    for piece in pieces
                    for _ in range(sides)
                ]
                totals.append(sum(parts[1:], parts[0]))
            if self._distillation:
                totals.append(self._distillation.total(head, soft))
        return paddle.stack(totals)

    def combine(self, terms: Tensor) -> Tensor:
        return (terms * self._device_weights).sum()


def _check_aux(weights: dict[str, float], names: Sequence[str]) -> None:
    if set(weights) != set(names):
        wanted = ", ".join(f"{name}: {weights.get(name, 0.4)}" for name in names)
        raise UserError(
            "train.loss.aux needs one weight for each auxiliary output of the backbone, which has "
            f"{listed(names, 20) or 'none, or is frozen'}. Write aux: {{{wanted}}}."
        )
