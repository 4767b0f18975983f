"""The training loss: a weighted sum of named terms, with unknown cells masked."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import paddle

from trainer.core.errors import UserError
from trainer.core.labels import UNKNOWN, LabelSpace, Span
from trainer.data.loader import Batch
from trainer.runtime.device import upload
from trainer.scoring.ratios import ratio
from trainer.training.config import LossParams, Term
from trainer.training.losses import BINARY_LOSSES, SOFTMAX_LOSSES, LabelCounts, Loss


@dataclass(frozen=True)
class _Piece:
    """The outputs that one call of a loss covers: one softmax, or all binary attributes."""

    term: int
    binary: bool
    columns: list[int]  # in the label matrix
    outputs: paddle.Tensor  # int64: their positions among the logits
    loss: Loss
    smoothing: float

    def total(self, logits: paddle.Tensor, labels: np.ndarray, share: float) -> paddle.Tensor:
        """`share` times the loss summed over the known cells."""
        values = labels[:, self.columns]
        hot = values == (1 if self.binary else np.arange(self.outputs.shape[0]))
        even = 0.5 if self.binary else 1 / hot.shape[1]
        targets = hot * (1 - self.smoothing) + self.smoothing * even
        # The mask comes from the labels as they were, so smoothing cannot revive an unknown cell.
        mask = (values != UNKNOWN) * share
        own = paddle.index_select(logits, self.outputs, axis=1)
        cells = self.loss(own, upload(targets.astype(np.float32)))
        return (cells * upload(mask.astype(np.float32))).sum()


class Objective:
    def __init__(self, params: LossParams, space: LabelSpace, train_labels: np.ndarray) -> None:
        spans = {
            "label": space.class_spans,
            "binary": space.binary,
            "many_valued": space.many_valued,
        }
        self.names = [name for name in spans if spans[name]]
        terms: list[Term] = [getattr(params, name) for name in self.names]
        if not any(term.weight for term in terms):
            raise UserError(f"train.loss: every term that applies ({self.names}) has weight 0.")
        self.weights = np.array([term.weight for term in terms], np.float32)
        self._device_weights = upload(self.weights)
        self._columns = [[span.column for span in spans[name]] for name in self.names]
        self._pieces = [
            _piece(index, name, terms[index], group, train_labels)
            for index, name in enumerate(self.names)
            for group in ([spans[name]] if name == "binary" else [[span] for span in spans[name]])
        ]

    def labelled(self, labels: np.ndarray) -> np.ndarray:
        """[terms]: how many of these images have a known cell in each term."""
        return np.array([(labels[:, c] != UNKNOWN).any(axis=1).sum() for c in self._columns])

    def terms(self, logits: paddle.Tensor, batch: Batch, labelled: np.ndarray) -> paddle.Tensor:
        """[terms]: this batch's part of each term's mean over a whole update.

        `labelled` counts that update's images, over all its passes and processes, so the parts
        add up to exactly what one large batch gives.
        """
        logits = logits.astype("float32")
        totals: list[list[paddle.Tensor]] = [[] for _ in self.names]
        for piece in self._pieces:
            share = 1 / max(labelled[piece.term], 1)
            totals[piece.term].append(piece.total(logits, batch.labels, share))
        return paddle.stack([sum(parts[1:], parts[0]) for parts in totals])

    def combine(self, terms: paddle.Tensor) -> paddle.Tensor:
        return (terms * self._device_weights).sum()


def _piece(index: int, name: str, term: Term, spans: list[Span], labels: np.ndarray) -> _Piece:
    binary = name == "binary"
    columns = [span.column for span in spans]
    outputs = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    values = labels[:, columns]
    known = values != UNKNOWN
    positives = (values == 1).sum(0) if binary else np.bincount(values[known], None, len(outputs))
    counts = (positives, known.sum(0) - positives, ratio(positives, known.sum(0)))
    loss = partial(
        (BINARY_LOSSES if binary else SOFTMAX_LOSSES)[term.type],
        counts=LabelCounts(*(upload(count.astype(np.float32)) for count in counts)),
        **term.full_args,
    )
    return _Piece(index, binary, columns, upload(outputs.astype(np.int64)), loss, term.smoothing)
