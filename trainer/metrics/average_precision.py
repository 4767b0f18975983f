"""Each attribute's average precision in many resamples at once.

A step is a probability at which an attribute's recall rises, highest first. Attributes with about
as many steps share two sparse matrices of [attributes * steps, units]: the positives at each step,
and all the known cells since the step before.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..core.labels import UNKNOWN
from .arrays import block_rows, ratio
from .eval_prediction import EvalPrediction

_BLOCK = 16
_STEPS_AT_ONCE = 1024


class AveragePrecisions:
    def __init__(
        self, outcome: EvalPrediction, attributes: np.ndarray, clusters: np.ndarray
    ) -> None:
        by_length = defaultdict(list)
        for place, i in enumerate(attributes):
            steps = np.unique(-outcome.probability[outcome.truth[:, i] == 1, i])
            padding = -len(steps) % _BLOCK if len(steps) > _BLOCK else 0
            by_length[len(steps) + padding].append((place, steps))
        self._groups, self._count = [], len(attributes)
        for length, members in by_length.items():
            size = max(1, min(_STEPS_AT_ONCE // length, block_rows(len(clusters))))
            for start in range(0, len(members), size):
                places, own = zip(*members[start : start + size], strict=True)
                matrices = _matrices(outcome, attributes[list(places)], own, length, clusters)
                self._groups.append((list(places), matrices))

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """[attributes, resamples], for weights of [units, resamples]. 0 with no positive drawn."""
        result = np.zeros((self._count, weights.shape[1]))
        narrow = weights.astype(np.float32)  # counts are exact in it up to 16 million
        for places, matrices in self._groups:
            shape = (len(places), -1, weights.shape[1])
            gained, added = ((matrix @ narrow).reshape(shape) for matrix in matrices)
            hits, found = _running_sum(gained.copy()), _running_sum(added)
            gained *= hits
            gained /= np.maximum(found, 1, out=found)
            result[places] = ratio(gained.sum(axis=1, dtype=np.float64), hits[:, -1])
        return result


def _matrices(
    outcome: EvalPrediction,
    attributes: np.ndarray,
    steps: Sequence[np.ndarray],
    length: int,
    clusters: np.ndarray,
) -> list[sparse.csr_matrix]:
    """Empty steps pad each attribute's to `length`."""
    truth, falling = outcome.truth.T[attributes], -outcome.probability.T[attributes]
    step = np.stack(list(map(np.searchsorted, steps, falling)))
    reached = step < np.array(list(map(len, steps)))[:, None]
    shape, matrices = (len(attributes) * length, clusters.max() + 1), []
    for kind in (truth == 1, truth != UNKNOWN):
        attribute, image = cells = np.nonzero(kind & reached)
        places = (attribute * length + step[cells], clusters[image])
        matrices.append(sparse.csr_matrix((np.ones(len(image), np.float32), places), shape))
    return matrices


def _running_sum(steps: np.ndarray) -> np.ndarray:
    """np.cumsum along axis 1, in place. That adds one number at a time, several times slower."""
    blocks = steps.reshape(len(steps), -1, min(_BLOCK, steps.shape[1]), steps.shape[2])
    for i in range(1, blocks.shape[2]):
        blocks[:, :, i] += blocks[:, :, i - 1]
    blocks[:, 1:] += np.cumsum(blocks[:, :-1, -1:], axis=1)
    return steps
