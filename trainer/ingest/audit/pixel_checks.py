"""The audit of the pixels: deep images that lose their detail, and flat, dark or tiny ones."""

import math

import numpy as np

from ...images.deep import SIXTEEN_BITS
from ..config import DataParams
from ..findings import Audit
from ..listing import Entry

_DARK = 24  # of 255, at the brightest pixel
_FLAT = 6  # levels of 255 between the darkest pixel and the brightest
_TINY = 8  # pixels on the short side; under 4 times this, an image is tiny among far larger ones


def check_pixels(entries: list[Entry], facts: np.ndarray, params: DataParams, audit: Audit) -> None:
    """`facts` holds each entry's `images.decode.FACTS` record."""
    if misfit := range_misfit(facts, params):
        audit.add("pixel_range", "warning", "", "", misfit)
    side = np.minimum(facts["height"], facts["width"])
    dark = facts["brightest"] < _DARK
    flat = (facts["contrast"] < _FLAT) & ~dark
    tiny = (side < min(_TINY, params.pack.size)) | (side < min(4 * _TINY, np.median(side) / 4))
    for finding, found, words in (
        ("dark_image", dark, "its brightest pixel is {brightest} of 255"),
        ("flat_image", flat, "its pixels span {contrast} levels of 255"),
        ("tiny_image", tiny, "it is {height} x {width} pixels"),
    ):
        for row in np.flatnonzero(found).tolist():
            detail = words.format_map(facts[row])
            if facts[row]["white"] and finding != "tiny_image":
                detail += " (data.pixel_range)"
            audit.add(finding, "warning", entries[row].name, entries[row].place, detail)


def range_misfit(facts: np.ndarray, params: DataParams) -> str | None:
    """Why `data.pixel_range` does not suit the deep images, if it does not."""
    deep = facts[facts["white"] > 0]
    if not len(deep) or params.pixel_range == "image":
        return None
    low, high = float(deep["low"].min()), float(deep["high"].max())
    if params.pixel_range == "auto":
        start, end = 0.0, float(deep["white"].max())
        # Each 32-bit image is scaled by itself, so two of them may not be comparable.
        fits = end in (1, SIXTEEN_BITS) and (deep["white"] == end).all() and low >= -0.01 * end
        # By the typical image too, so that one hot pixel in the set hides nothing.
        fits = fits and np.median(deep["high"] - deep["low"]) >= end / 12
    else:
        (start, end), fits = params.pixel_range, True  # clipping is the user's choice
    if fits and min(high, end) - max(low, start) >= (end - start) / 4:
        return None
    if high - low > 16:
        low, high = math.floor(low), math.ceil(high)
    return (
        f"{len(deep):,} images of over 8 bits hold {low:g} to {high:g}, and are scaled from "
        f"{start:g} to {end:g}. Set data.pixel_range: [{low:g}, {high:g}], or `image` for each "
        "one's own range"
    )
