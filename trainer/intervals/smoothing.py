"""The doubt that a bootstrap misses with rare attributes: it cannot draw a mistake it has not seen.

With five positives, two models often agree on all five, and every resample then says that they
are equal. Agresti and Min (2005) mend the paired interval with half a made-up case of each kind of
disagreement. That adds 0.5 / (n + 2)² to the variance of each model's share of n cases, and here
each resample gets noise of that variance.

The noise is seeded by the answers themselves, so it cancels between models that answer alike.
"""

import zlib
from collections.abc import Collection

import numpy as np

from ..core.labels import UNKNOWN
from ..scoring.attributes import count
from ..scoring.outcome import Outcome


def unseen_noise(
    outcome: Outcome, clusters: np.ndarray, names: Collection[str], resamples: int, seed: int
) -> dict[str, np.ndarray]:
    """[resamples] to add to each of the attribute scores among `names`."""

    random = np.random.RandomState(0)  # making one takes longer than its draws

    def normal(*answers: np.ndarray) -> np.ndarray:
        key = [seed % 2**32, *(zlib.crc32(one.astype(np.int8).tobytes()) for one in answers)]
        random.seed(key)
        return random.standard_normal(resamples)

    def spread(images: np.ndarray) -> float:
        return float(np.sqrt(0.5) / (len(np.unique(clusters[images])) + 2))

    known, noise = outcome.truth != UNKNOWN, {}
    by_image = [name for name in names if name.startswith("attr_")]
    if by_image:
        noise = dict.fromkeys(by_image, spread(known.any(axis=1)) * normal(outcome.found & known))
    scorable = np.flatnonzero(count(outcome).scorable)
    for i in scorable:
        truth = outcome.truth[:, i]
        size = np.hypot(spread(truth == 1), spread(truth == 0)) / 2 / len(scorable)
        if "ma" in names:
            own = size * normal(truth, outcome.found[known[:, i], i])
            noise["ma"] = noise.get("ma", 0) + own
        if "map" in names:
            ranked = truth[np.argsort(outcome.probability[:, i], kind="stable")]
            noise["map"] = noise.get("map", 0) + size * normal(truth, ranked[ranked != UNKNOWN])
    return noise
