"""One answer for each group, such as a person or a track, where its images' labels agree."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.labels import NO_GROUP, UNKNOWN, LabelSpace
from ..inference.decisions import Decisions, logits_to_pool, terms
from ..metrics.arrays import row_blocks
from ..metrics.eval_prediction import to_probabilities
from ..metrics.predictions import Predictions
from .calibration import fit_temperature


@dataclass(frozen=True)
class Pools:
    """The groups of a split whose known labels agree in every column."""

    first: np.ndarray  # [groups]: the position in the split of each one's first image
    sizes: np.ndarray  # [groups]
    labels: np.ndarray  # [groups, 1 + attributes]
    sums: np.ndarray  # [groups, outputs] of `logits_to_pool`

    def logits(self, space: LabelSpace, decisions: Decisions) -> np.ndarray:
        return decisions.pooled_logits(space, self.sums, self.sizes)

    def predictions(self, single: Predictions, decisions: Decisions) -> Predictions:
        probabilities = decisions.pooled(single.space, self.sums, self.sizes)
        pooled = single.take(self.first).with_probabilities([probabilities])
        return replace(pooled, labels=self.labels)


def pool(single: Predictions, logits: np.ndarray, decisions: Decisions) -> Pools | None:
    """None where no such group has several images."""
    space, labels = single.space, single.labels
    groups, first, own, sizes = np.unique(
        single.groups, return_index=True, return_inverse=True, return_counts=True
    )
    if not (kept := groups != NO_GROUP).any():
        return None
    agreed = np.full((len(groups), labels.shape[1]), UNKNOWN, np.int32)
    np.maximum.at(agreed, own, labels)
    kept[own[((labels != UNKNOWN) & (labels != agreed[own])).any(axis=1)]] = False
    if not (sizes[kept] > 1).any():
        return None
    sums = np.zeros((len(groups), space.width), np.float32)
    for rows in row_blocks(logits):
        tempered = to_probabilities(space, decisions.scaled(space, logits[rows]))
        np.add.at(sums, own[rows], logits_to_pool(space, tempered).astype(np.float32))
    return Pools(first[kept], sizes[kept], agreed[kept], sums[kept])


def fit_pooled_temperature(space: LabelSpace, val: Pools, decisions: Decisions) -> Decisions:
    """A term with too few mistakes keeps 1."""
    labels, means = (one[val.sizes > 1] for one in (val.labels, val.logits(space, decisions)))
    fitted = {t: fit_temperature(space, spans, labels, means) for t, spans in terms(space).items()}
    return replace(decisions, pooled_temperature={t: one or 1.0 for t, one in fitted.items()})
