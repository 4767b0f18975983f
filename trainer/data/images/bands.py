"""Images with bands beyond their colours: aerial and satellite TIFFs, and infrared as "alpha"."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from ...core import limits

_COLOUR_BANDS = {0: 1, 1: 1, 3: 1, 5: 4}  # by TIFF's PhotometricInterpretation; others have 3
_UNSPECIFIED = 0  # in TIFF's ExtraSamples; 1 and 2 are alpha


@contextmanager
def tiff_page(file: BinaryIO) -> Iterator[Any]:
    """A TIFF's first page, by tifffile: Pillow does not open one of many bands."""
    import tifffile

    with file, tifffile.TiffFile(file) as tiff:
        yield tiff.pages.first


def unexplained_bands(file: BinaryIO) -> int:
    """How many bands a TIFF has, if they are more than grey, RGB or CMYK with an alpha; else 0."""
    with suppress(Exception), tiff_page(file) as page:  # Pillow names any damage
        extra = page.samplesperpixel - _COLOUR_BANDS.get(page.photometric, 3)
        if extra > 1 or (extra == 1 and _UNSPECIFIED in page.extrasamples):
            return int(page.samplesperpixel)
    return 0


def read_bands(file: BinaryIO, bands: Sequence[int]) -> tuple[np.ndarray, int]:
    """A TIFF's own samples as [height, width, 3], and its orientation. `bands` count from 1."""
    with tiff_page(file) as page:
        if max(bands) > page.samplesperpixel:
            raise ValueError(f"it has no band {max(bands)}, only {page.samplesperpixel}")
        if math.prod(page.shape) > 4 * limits.IMAGE_PIXELS:
            raise ValueError(f"it has over {4 * limits.IMAGE_PIXELS:,} samples, which is the limit")
        samples = page.asarray(maxworkers=1)
        samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples
        chosen = np.atleast_3d(samples)[..., np.resize(bands, 3) - 1]
        return chosen, int(page.tags.valueof("Orientation", 1))


def is_transparency(alpha: Image.Image) -> bool:
    """Whether it is opaque in places, or mostly clear, as a faint drawing is. Infrared is neither.

    A few saturated pixels do not count.
    """
    counts = alpha.histogram()
    return counts[255] >= 0.01 * sum(counts) or counts[0] > 0.5 * sum(counts)
