"""RandAugment (Cubuk et al. 2020), with the operations and ranges of ImageNet ViT recipes.

Each operation takes a uint8 RGB image and an amount in -1..1. Those with no direction use its size.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

_LEVELS = np.arange(256)
_GREY = (128, 128, 128)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _mapped(image: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return cv2.LUT(image, levels.clip(0, 255).astype(np.uint8))


def _away_from(image: np.ndarray, dull: np.ndarray, amount: float) -> np.ndarray:
    return cv2.addWeighted(image, 1 + 0.9 * amount, dull, -0.9 * amount, 0)


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _warp(image: np.ndarray, linear: list[list[float]], shift: tuple[float, float]) -> np.ndarray:
    """A linear map about the centre, then a shift in shares of the width and the height."""
    size = np.array(image.shape[1::-1])
    centre = (size - 1) / 2
    matrix = np.column_stack([linear, centre - np.dot(linear, centre) + size * shift])
    return cv2.warpAffine(image, matrix, tuple(size.tolist()), borderValue=_GREY)


def _rotate(image: np.ndarray, amount: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(30 * amount)), np.sin(np.radians(30 * amount))
    return _warp(image, [[cos, sin], [-sin, cos]], (0, 0))


def _stretch_levels(channel: np.ndarray) -> np.ndarray:
    low, high = cv2.minMaxLoc(channel)[:2]
    return _mapped(channel, (_LEVELS - low) * 255 / (high - low)) if high > low else channel


def _posterize(image: np.ndarray, amount: float) -> np.ndarray:
    step = 2 ** min(4 + int(4 * abs(amount)), 7)
    return _mapped(image, _LEVELS // step * step)


OPERATIONS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "autocontrast": lambda x, _: cv2.merge([_stretch_levels(c) for c in cv2.split(x)]),
    "equalize": lambda x, _: cv2.merge([cv2.equalizeHist(c) for c in cv2.split(x)]),
    "invert": lambda x, _: 255 - x,
    "posterize": _posterize,
    "solarize": lambda x, a: _mapped(
        x, np.where(256 * (1 - abs(a)) > _LEVELS, _LEVELS, 255 - _LEVELS)
    ),
    "solarize_add": lambda x, a: _mapped(x, _LEVELS + (_LEVELS < 128) * 110 * abs(a)),
    "color": lambda x, a: _away_from(x, _grey(x), a),
    "contrast": lambda x, a: _away_from(x, np.full_like(x, round(cv2.mean(_grey(x))[0])), a),
    "brightness": lambda x, a: _mapped(x, _LEVELS * (1 + 0.9 * a)),
    "sharpness": lambda x, a: _away_from(x, cv2.filter2D(x, -1, _SMOOTH), a),
    "rotate": _rotate,
    "shear_x": lambda x, a: _warp(x, [[1, 0.3 * a], [0, 1]], (0, 0)),
    "shear_y": lambda x, a: _warp(x, [[1, 0], [0.3 * a, 1]], (0, 0)),
    "translate_x": lambda x, a: _warp(x, [[1, 0], [0, 1]], (0.45 * a, 0)),
    "translate_y": lambda x, a: _warp(x, [[1, 0], [0, 1]], (0, 0.45 * a)),
}
_CHOICES = list(OPERATIONS.values())


def rand_augment(image: np.ndarray, rng: Generator, magnitude: float) -> np.ndarray:
    """Two operations, each applied half the time, at `magnitude` ± 0.5 out of 10."""
    for choice in rng.integers(len(_CHOICES), size=2):
        if rng.random() < 0.5:
            size = min(max(rng.normal(magnitude, 0.5), 0), 10) / 10
            image = _CHOICES[choice](image, size if rng.random() < 0.5 else -size)
    return image
