"""Random changes to one uint8 RGB image. All randomness comes from the generator passed in."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from ..core.errors import UserError
from ..core.params import Part
from ..core.plugins import bind_plugin
from ..models.preprocessing import Preprocessing
from .config import AugmentParams
from .randaugment import rand_augment

Transform = Callable[[np.ndarray, Generator], np.ndarray]
_LUMA = np.array([0.299, 0.587, 0.114])


def build_augment(params: AugmentParams, preprocessing: Preprocessing) -> Transform:
    """From a packed image of any size to a new array of the view's size."""
    steps: list[Transform] = [
        partial(resized_crop, preprocessing=preprocessing, least_area=params.resized_crop)
        if params.resized_crop
        else lambda image, _: preprocessing(image)
    ]
    if params.pad_crop:
        steps.append(partial(pad_crop, pixels=params.pad_crop))
    if params.flip:
        steps.append(partial(flip, p=float(params.flip)))
    if params.rand_augment:
        steps.append(partial(rand_augment, magnitude=params.rand_augment))
    if params.color_jitter:
        steps.append(partial(color_jitter, strength=params.color_jitter))
    steps.extend(_custom(part, f"train.augment.custom.{i}") for i, part in enumerate(params.custom))
    if params.erase:
        steps.append(partial(erase, p=params.erase))

    def augment(image: np.ndarray, rng: Generator) -> np.ndarray:
        for step in steps:
            image = step(image, rng)
        return image

    return augment


def _custom(part: Part, key: str) -> Transform:
    step = bind_plugin(part.type, part.args, key, "image", "rng")

    def checked(image: np.ndarray, rng: Generator) -> np.ndarray:
        result = np.asarray(step(image, rng))
        if result.shape != image.shape or result.dtype != np.uint8:
            raise UserError(
                f"{key}: {part.type} gave {result.dtype} {list(result.shape)}. It must return an "
                f"image like the one that it gets: uint8 {list(image.shape)}."
            )
        return result

    return checked


def _random_box(
    image: np.ndarray, rng: Generator, areas: tuple[float, float], aspect: float, stretch: float
) -> tuple[slice, slice] | None:
    """A box with a share of the area in `areas`, and width / height near `aspect`, if one fits."""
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
    # Crops are distorted about as the view distorts whole images, so that train and test agree.
    height, width = (
        image.shape[:2]
        if preprocessing.center_crop is None
        else (preprocessing.height, preprocessing.width)
    )
    box = _random_box(image, rng, (least_area, 1), width / height, stretch=4 / 3)
    if box is None:
        return preprocessing(image)
    # Halving one side alone would change the shape, which a letterbox keeps.
    crop = image[box] if preprocessing.letterbox else _halved(image[box], preprocessing)
    return preprocessing.resize(crop)


def _halved(image: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Average pairs of pixels until no side is more than twice the view's.

    It smooths as the view's own averaging does, in a tenth of the time. An odd side loses its last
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
