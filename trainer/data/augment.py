"""`train.augment`: random changes to uint8 RGB images, drawn from the generator passed in."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import Field

from ..core.errors import UserError
from ..core.params import ComponentConfig, Fraction, NonNegative, Section, Whole
from ..core.plugins import bind_plugin
from ..models.preprocessing import Preprocessing

Transform = Callable[[np.ndarray, Generator], np.ndarray]
_LUMA = np.array([0.299, 0.587, 0.114])
_LEVELS = np.arange(256)
_GREY = (128, 128, 128)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


class AugmentParams(Section):
    """In the order in which they are applied. Each default changes nothing."""

    resized_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    pad_crop: Whole = 0
    flip: Fraction | Literal["auto"] = 0.0  # train turns auto into a number before it starts
    rand_augment: Annotated[float, Field(ge=0, le=10)] = 0.0
    color_jitter: Fraction = 0.0
    custom: list[ComponentConfig] = []
    erase: Fraction = 0.0
    mixup: NonNegative = 0.0
    cutmix: NonNegative = 0.0

    @property
    def is_random(self) -> bool:
        """Whether a training image can differ from its eval transform. A user's own step may."""
        return any(getattr(self, key) for key in AugmentParams.model_fields)


def build_augment(params: AugmentParams, preprocessing: Preprocessing) -> Transform:
    """From a packed image of any size to a new array of the input's size."""
    custom = []
    for number, part in enumerate(params.custom):
        key = f"train.augment.custom.{number}"
        own = bind_plugin(part.type, part.args, key, "image", "rng")
        custom.append((partial(_custom, f"{key}: {part.type}"), own))
    steps: list[tuple[Callable[..., np.ndarray], Any]] = [  # each with its amount
        (pad_crop, params.pad_crop),
        (flip, params.flip),
        (rand_augment, params.rand_augment),
        (color_jitter, params.color_jitter),
        *custom,
        (erase, params.erase),
    ]

    def augment(image: np.ndarray, rng: Generator) -> np.ndarray:
        area = params.resized_crop
        image = resized_crop(image, rng, preprocessing, area) if area else preprocessing(image)
        for step, amount in steps:
            image = step(image, rng, amount) if amount else image
        return image

    return augment


def _custom(name: str, image: np.ndarray, rng: Generator, step: Transform) -> np.ndarray:
    result = np.asarray(step(image, rng))
    if result.shape != image.shape or result.dtype != np.uint8:
        raise UserError(
            f"{name} gave {result.dtype} {list(result.shape)}. It must return an "
            f"image like the one that it gets: uint8 {list(image.shape)}."
        )
    return result


def _random_box(
    image: np.ndarray, rng: Generator, areas: tuple[float, float], aspect: float, stretch: float
) -> tuple[slice, slice] | None:
    """A box of a fraction in `areas` of the image, with width / height near `aspect`."""
    height, width = image.shape[:2]
    for _ in range(10):
        size, shape, down, across = rng.random(4).tolist()
        area = height * width * (areas[0] + size * (areas[1] - areas[0]))
        ratio = aspect * stretch ** (2 * shape - 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
            return slice(top, top + rows), slice(left, left + columns)
    return None


def resized_crop(
    image: np.ndarray, rng: Generator, preprocessing: Preprocessing, least_area: float
) -> np.ndarray:
    # Crops are distorted about as the eval transform distorts images, so train and test agree.
    own = preprocessing.height, preprocessing.width
    height, width = image.shape[:2] if preprocessing.center_crop is None else own
    box = _random_box(image, rng, (least_area, 1), width / height, stretch=4 / 3)
    if box is None:
        return preprocessing(image)
    # Halving one side alone would change the shape, which a letterbox keeps.
    crop = image[box] if preprocessing.letterbox else _halved(image[box], preprocessing)
    return preprocessing.resize(crop, quick=True)


def _halved(image: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Average pairs of pixels until no side is more than twice the input's.

    It smooths as the eval transform does, in a tenth of the time. An odd side loses its last
    pixel, which a random crop can spare.
    """
    while True:
        down = 2 if image.shape[0] > 2 * preprocessing.height else 1
        across = 2 if image.shape[1] > 2 * preprocessing.width else 1
        if down == across == 1:
            return image
        rows, columns = image.shape[0] // down, image.shape[1] // across
        image = cv2.resize(image[: rows * down, : columns * across], (columns, rows))


def pad_crop(image: np.ndarray, rng: Generator, pixels: int) -> np.ndarray:
    padded = cv2.copyMakeBorder(image, pixels, pixels, pixels, pixels, cv2.BORDER_CONSTANT)
    top, left = rng.integers(2 * pixels + 1, size=2)
    return padded[top : top + image.shape[0], left : left + image.shape[1]]


def flip(image: np.ndarray, rng: Generator, p: float) -> np.ndarray:
    return cv2.flip(image, 1) if rng.random() < p else image


def color_jitter(image: np.ndarray, rng: Generator, strength: float) -> np.ndarray:
    """Brightness, contrast and saturation, each times 1 ± strength, as one affine map."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    shift = np.full((3, 1), (1 - contrast) * (_LUMA @ cv2.mean(image)[:3]))
    return cv2.transform(image, brightness * np.hstack([contrast * mix, shift]))


def erase(image: np.ndarray, rng: Generator, p: float) -> np.ndarray:
    """Fill a box of 2% to a third of the image with noise."""
    if rng.random() >= p:
        return image
    box = _random_box(image, rng, (0.02, 1 / 3), aspect=1, stretch=10 / 3)
    if box is not None:
        image = image.copy()
        image[box] = rng.integers(256, size=image[box].shape, dtype=np.uint8)
    return image


def _mapped(image: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return cv2.LUT(image, levels.clip(0, 255).astype(np.uint8))


def _away_from(image: np.ndarray, dull: np.ndarray, amount: float) -> np.ndarray:
    return cv2.addWeighted(image, 1 + 0.9 * amount, dull, -0.9 * amount, 0)


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _warp(image: np.ndarray, linear: list[list[float]], shift: tuple[float, float]) -> np.ndarray:
    """A linear map about the centre, then a shift in fractions of the width and the height."""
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


# Each takes an image and an amount in -1..1, with the ranges of ImageNet ViT recipes.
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
    """Cubuk et al. 2020: two operations, each applied half the time, at `magnitude` ± 0.5."""
    for choice in rng.integers(len(_CHOICES), size=2):
        if rng.random() < 0.5:
            size = min(max(rng.normal(magnitude, 0.5), 0), 10) / 10
            image = _CHOICES[choice](image, size if rng.random() < 0.5 else -size)
    return image


def mix_pair(pair: np.ndarray, rng: Generator, mixup: float, cutmix: float) -> float:
    """Mixup (Zhang et al. 2018) or CutMix (Yun et al. 2019) of [2, height, width, 3], in place.

    Gives the fraction of itself that both kept, so every image's labels count once in all.
    `mixup` and `cutmix` are the alphas of Beta distributions; where both are set, a coin decides.
    """
    if cutmix and (not mixup or rng.random() < 0.5):
        return _swap_box(pair, rng, 1 - rng.beta(cutmix, cutmix))
    kept = float(rng.beta(mixup, mixup))
    pair[:] = [cv2.addWeighted(own, kept, other, 1 - kept, 0) for own, other in (pair, pair[::-1])]
    return kept


def _swap_box(pair: np.ndarray, rng: Generator, area: float) -> float:
    sides = []
    for length in pair.shape[1:3]:
        centre, half = rng.random() * length, math.sqrt(area) * length / 2
        sides.append(slice(max(round(centre - half), 0), round(centre + half)))
    box = pair[:, sides[0], sides[1]]
    box[:] = box[::-1].copy()
    return 1 - box.size / pair.size  # an edge may have cut the box short
