"""Scoring the val split after each epoch, and the one number that picks the best epoch."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import UNKNOWN, LabelSpace
from ..core.params import MetricConfig
from ..core.plugins import is_plugin
from ..inference.loop import chunks
from ..metrics.answers import TOP, top_k
from ..metrics.arrays import block_rows, joined, require_memory, row_blocks
from ..metrics.eval_prediction import EvalPrediction, find_attributes, plain_loss, to_probabilities
from ..metrics.scores import CustomMetrics, headline
from ..runtime.process_group import ProcessGroup
from .config import TrainParams
from .probe import best_by_attribute

# From batches of positions in the val split to their logits, under the network's present weights.
ValLogits = Callable[[list[np.ndarray]], Iterator[np.ndarray]]


class Validator:
    def __init__(
        self, params: TrainParams, space: LabelSpace, labels: np.ndarray, group: ProcessGroup
    ) -> None:
        """`labels` are the val split's. The test split never comes here."""
        self._space, self._labels, self._group = space, labels, group
        self._batch_size = params.batch_size
        parts, chosen = dict(params.metrics), params.select_by
        if is_plugin(chosen):
            name = "selected"
            while name in parts:
                name += "_"
            parts[name], chosen = MetricConfig(type=chosen), name
        self._custom = CustomMetrics(parts, "train.metrics")
        if self._custom:
            require_memory(
                8 * len(labels) * space.width,
                f"Giving your own metric {len(labels):,} val images' {space.width:,} probabilities",
                "Give val fewer images, or take it out of train.metrics and train.select_by.",
            )
        possible = ["loss", *headline(_Accumulator(space, labels).prediction())]
        self.selected = chosen
        if chosen == "auto":
            # A thresholded score of rare attributes jumps about on a small val. The loss does not.
            self.selected = "acc1" if "acc1" in possible and not space.attributes else "loss"
        elif chosen not in [*possible, *parts]:
            raise UserError(
                f"train.select_by: this data's val split has no {chosen}. "
                f"It has {listed([*possible, *parts], 20)}."
            )
        falls = chosen in parts and not parts[chosen].higher_is_better
        self.sign = -1 if falls or self.selected == "loss" else 1

    def score(self, metrics: Mapping[str, float]) -> float:
        """The number that `select_by` names. Times `sign`, higher is better."""
        return round(float(metrics[self.selected]), 6)

    def rank(self, metrics: Mapping[str, float]) -> tuple[float, float]:
        """Higher is better. A small val split gives many equal scores, so the loss decides ties."""
        return self.sign * self.score(metrics), -metrics["loss"]

    def choose_heads(self, heads: Mapping[str, ValLogits]) -> dict[str, str]:
        """`best_by_attribute`. Each process scores all of val, which on features costs little."""
        images, first = len(self._labels), len(self._space.classes)
        parts = chunks(np.arange(images), self._batch_size)
        logits = {k: joined((x[:, first:] for x in of(parts)), images) for k, of in heads.items()}
        return best_by_attribute(self._space, self._labels, logits)

    def __call__(
        self, val_logits: ValLogits, should_stop: Callable[[], bool]
    ) -> dict[str, float] | None:
        """Collective. The metrics, or None if any process was asked to stop meanwhile."""
        group, size, width = self._group, self._batch_size, self._space.width
        positions, one_round = np.arange(len(self._labels)), size * group.world_size
        computed = val_logits(chunks(positions, size)[group.rank :: group.world_size])
        seen = _Accumulator(self._space, self._labels, keeps_classes=bool(self._custom))
        for block in chunks(positions, one_round * max(1, block_rows(width) // one_round)):
            # Each process fills in its own batches, so the sum holds every image exactly once.
            logits, stopped = np.zeros((len(block), width), np.float32), False
            for batch in chunks(logits, size)[group.rank :: group.world_size]:
                batch[:] = next(computed)
                if stopped := should_stop():
                    break
            if group.all_reduce_array(np.array([stopped], np.int64))[0]:
                return None
            logits = group.all_reduce_array(logits)
            if not np.isfinite(logits).all():
                raise UserError("The model's outputs on val are not finite. Lower train.lr.")
            for rows in row_blocks(logits):
                seen.add(block[rows], logits[rows])
        prediction = seen.prediction()
        return {"loss": round(seen.loss(), 6), **headline(prediction), **self._custom(prediction)}


class _Accumulator:
    """What the scores need of the val split's logits, which may not fit in memory all at once.

    That is a few numbers an image for the class, and every attribute output, since mAP ranks them.
    """

    def __init__(self, space: LabelSpace, labels: np.ndarray, keeps_classes: bool = False) -> None:
        """`keeps_classes` keeps every class's probability too, for a user's metric."""
        self._space, self._labels, images = space, labels, len(labels)
        self._classes = LabelSpace(space.classes)
        self._attributes = LabelSpace((), space.attributes)
        self._top, self._class_loss = np.full((images, TOP), UNKNOWN), 0.0
        self._class_probability = np.empty((images, len(space.classes))) if keeps_classes else None
        self._attribute_logits = np.zeros((images, self._attributes.width), np.float32)

    def add(self, rows: np.ndarray, logits: np.ndarray) -> None:
        """The logits of the images at these positions."""
        classes, self._attribute_logits[rows] = np.split(logits, [self._classes.width], axis=1)
        probability, label = to_probabilities(self._classes, classes), self._labels[rows, :1]
        self._top[rows] = top_k(probability)
        self._class_loss += plain_loss(self._classes, label, classes) * _known(label)
        if self._class_probability is not None:
            self._class_probability[rows] = probability

    def loss(self) -> float:
        of_class = self._class_loss / max(_known(self._labels[:, 0]), 1)
        return of_class + plain_loss(self._attributes, self._labels, self._attribute_logits)

    def prediction(self) -> EvalPrediction:
        attributes, logits = self._attributes, self._attribute_logits
        blocks = (to_probabilities(attributes, logits[rows]) for rows in row_blocks(logits))
        probability = joined((b.astype(attributes.probability_dtype) for b in blocks), len(logits))
        return EvalPrediction(
            space=self._space,
            label=self._labels[:, 0],
            top=self._top,
            truth=attributes.attribute_truth(self._labels),
            found=find_attributes(attributes, probability, 0.5),
            probability=probability,
            class_probability=self._class_probability,
        )


def _known(labels: np.ndarray) -> int:
    return int((labels != UNKNOWN).sum())
