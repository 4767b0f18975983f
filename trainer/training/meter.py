"""Running sums over an epoch, from which its training loss and scores follow."""

import numpy as np

from ..core.labels import UNKNOWN, LabelSpace
from ..data.loader import Update
from ..runtime.process_group import ProcessGroup
from ..scoring.attributes import Counts, count
from ..scoring.outcome import judge
from ..scoring.ratios import percent, ratio
from .objective import Objective
from .step import StepResult

_UPDATES_COUNTED_AT_ONCE, _MOST_LOGITS_HELD = 32, 1 << 22


class Meter:
    """`sums` is the state's own dict, so that a checkpoint holds it.

    Loss terms arrive already added over the processes. Hits are counted by each process alone
    until `gather`; they are whole numbers, so it does not matter when that is.
    """

    def __init__(
        self,
        space: LabelSpace,
        objective: Objective,
        group: ProcessGroup,
        sums: dict[str, list[float]],
    ) -> None:
        self._sums = sums
        self._space, self._objective, self._group = space, objective, group
        self._hits = np.zeros(2 + 4 * len(space.attribute_names), np.int64)
        self._labels: list[np.ndarray] = []
        self._logits: list[np.ndarray] = []

    def add(self, update: Update, result: StepResult) -> None:
        self._add("loss", result.terms.astype(np.float64) * result.labelled)
        self._add("labelled", result.labelled)
        self._labels += [batch.labels for batch in update.batches]
        self._logits.append(result.logits)
        held = len(self._logits)
        if held == _UPDATES_COUNTED_AT_ONCE or held * result.logits.size > _MOST_LOGITS_HELD:
            self._count()

    def _count(self) -> None:
        if not self._logits:
            return
        logits = np.concatenate(self._logits).reshape(-1, self._space.width)
        # Decisions need no probabilities: the likeliest output is the same, and 0.5 is logit 0.
        outcome = judge(self._space, np.concatenate(self._labels), logits, thresholds=0.0)
        known, cells = outcome.label != UNKNOWN, count(outcome)
        right = known & (outcome.label == outcome.predicted)
        self._hits += np.r_[right.sum(), known.sum(), cells.tp, cells.fn, cells.fp, cells.tn]
        self._labels, self._logits = [], []

    def gather(self) -> None:
        """Collective."""
        self._count()
        self._add("hits", self._group.all_reduce_array(self._hits))
        self._hits[:] = 0

    def close_epoch(self) -> dict[str, float]:
        """Collective. The epoch's columns of the history, from augmented images as they passed."""
        self.gather()
        sums = dict(self._sums)
        self._sums.clear()
        terms = ratio(sums["loss"], sums["labelled"])
        row = {"train_loss": round(float((terms * self._objective.weights).sum()), 6)}
        for name, value in zip(self._objective.names, terms.tolist(), strict=True):
            row[f"train_loss_{name}"] = round(value, 6)
        right, known, *cells = sums["hits"]
        counts = Counts(*np.reshape(cells, (4, len(cells) // 4)))
        if known:
            row["train_acc1"] = percent(right / known)
        if counts.scorable.any():
            row["train_ma"] = percent(counts.ma)
        return row

    def _add(self, key: str, values: np.ndarray) -> None:
        self._sums[key] = (values + self._sums.get(key, 0)).tolist()
