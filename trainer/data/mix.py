"""Mixup (Zhang et al. 2018) and CutMix (Yun et al. 2019), between the two images of a pair.

Each gives the other the share that it takes, so every image's labels count exactly once in all.
"""

import math

import cv2
import numpy as np
from numpy.random import Generator


def mix_pair(pair: np.ndarray, rng: Generator, mixup: float, cutmix: float) -> float:
    """Mix uint8 [2, height, width, 3] in place. Gives the share of itself that each image kept.

    `mixup` and `cutmix` are the alphas of Beta distributions; where both are set, a coin decides.
    """
    if cutmix and (not mixup or rng.random() < 0.5):
        return _swap_box(pair, rng, 1 - rng.beta(cutmix, cutmix))
    share = float(rng.beta(mixup, mixup))
    pair[:] = [
        cv2.addWeighted(own, share, other, 1 - share, 0) for own, other in (pair, pair[::-1])
    ]
    return share


def _swap_box(pair: np.ndarray, rng: Generator, area: float) -> float:
    sides = []
    for length in pair.shape[1:3]:
        centre, half = rng.random() * length, math.sqrt(area) * length / 2
        sides.append(slice(max(round(centre - half), 0), round(centre + half)))
    box = pair[:, sides[0], sides[1]]
    box[:] = box[::-1].copy()
    return 1 - box.size / pair.size  # an edge may have cut the box short
