"""Scoring the val split after each epoch, and the one number that picks the best epoch."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import LabelSpace
from ..core.params import MetricPart
from ..core.plugins import is_plugin
from ..inference.loop import chunks
from ..runtime.process_group import ProcessGroup
from ..scoring.custom import CustomMetrics
from ..scoring.headline import headline
from ..scoring.outcome import judge, plain_loss, to_probabilities
from .config import TrainParams

# From batches of positions in the val split to their logits, under the network's present weights.
ValLogits = Callable[[list[np.ndarray]], Iterator[np.ndarray]]


class Validator:
    def __init__(
        self,
        params: TrainParams,
        space: LabelSpace,
        labels: np.ndarray,
        logits: ValLogits,
        group: ProcessGroup,
    ) -> None:
        """`labels` are the val split's. The test split never comes here."""
        self._space, self._labels, self._logits, self._group = space, labels, logits, group
        self._batch_size = params.batch_size
        parts, chosen = dict(params.metrics), params.select_by
        if is_plugin(chosen):
            name = "selected"
            while name in parts:
                name += "_"
            parts[name], chosen = MetricPart(type=chosen), name
        self._custom = CustomMetrics(parts, "train.metrics")
        possible = ["loss", *headline(judge(space, labels, np.zeros((len(labels), space.width))))]
        self.selected = [chosen]
        if chosen == "auto":
            self.selected = [key for key in ("acc1", "ma") if key in possible] or ["loss"]
        elif chosen not in [*possible, *parts]:
            raise UserError(
                f"train.select_by: this data's val split has no {chosen}. "
                f"It has {listed([*possible, *parts], 20)}."
            )
        falls = self.selected == ["loss"] or (
            chosen in parts and not parts[chosen].higher_is_better
        )
        self.sign = -1 if falls else 1

    def score(self, metrics: Mapping[str, float]) -> float:
        """The number that `select_by` names. Times `sign`, higher is better."""
        return round(sum(metrics[key] for key in self.selected) / len(self.selected), 6)

    def rank(self, metrics: Mapping[str, float]) -> tuple[float, float]:
        """Higher is better. A small val split gives many equal scores, so the loss decides ties."""
        return self.sign * self.score(metrics), -metrics["loss"]

    def __call__(self, should_stop: Callable[[], bool]) -> dict[str, float] | None:
        """Collective. The metrics, or None if any process was asked to stop meanwhile."""
        # Each process fills in its own batches, so the sum holds every image exactly once.
        logits = np.zeros((len(self._labels), self._space.width), np.float32)
        mine = chunks(np.arange(len(logits)), self._batch_size)[
            self._group.rank :: self._group.world_size
        ]
        stopped = False
        for positions, values in zip(mine, self._logits(mine), strict=True):
            logits[positions] = values
            if stopped := should_stop():
                break
        if self._group.all_reduce_array(np.array([stopped], np.int64))[0]:
            return None
        logits = self._group.all_reduce_array(logits)
        if not np.isfinite(logits).all():
            raise UserError("The model's outputs on val are not finite. Lower train.lr.")
        outcome = judge(self._space, self._labels, to_probabilities(self._space, logits))
        loss = round(plain_loss(self._space, self._labels, logits), 6)
        return {"loss": loss, **headline(outcome), **self._custom(outcome)}
