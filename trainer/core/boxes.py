"""A sample is a box in a photo: the box, the sample's id, and a box as a label file gives it."""

import math
import re
from typing import NamedTuple

Corners = tuple[float, float, float, float]  # left, top, right, bottom
_ID = re.compile(r"(.*)@(-?\d+)_(-?\d+)_(-?\d+)_(-?\d+)(?:#\d+)?", re.DOTALL)


class Box(NamedTuple):
    """Whole pixels of the upright photo, without x1 and y1. It may pass the photo's edge."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def of(cls, *corners: float) -> "Box":
        """Rounded, so that a box has one id in every format, whatever digits that keeps."""
        return cls(*(math.floor(round(float(corner), 2) + 0.5) for corner in corners))

    @property
    def is_empty(self) -> bool:
        return self.x1 <= self.x0 or self.y1 <= self.y0

    def clipped(self, width: int, height: int, margin: float = 0) -> "Box":
        """Its part within the photo, after adding `margin` times its own size on each side."""
        x, y = round(margin * (self.x1 - self.x0)), round(margin * (self.y1 - self.y0))
        right, bottom = min(self.x1 + x, width), min(self.y1 + y, height)
        return Box(max(self.x0 - x, 0), max(self.y0 - y, 0), right, bottom)

    def fault(self, width: int, height: int) -> str | None:
        """Why nothing can be cut out of a photo of this size."""
        if not self.clipped(width, height).is_empty:
            return None
        why = "has no area" if self.is_empty else f"lies outside the photo of {width} x {height}"
        return f"the box from ({self.x0}, {self.y0}) to ({self.x1}, {self.y1}) {why}"


def sample_id(file: str, box: Box | None) -> str:
    """`a.jpg` for a whole photo, and `a.jpg@10_20_50_120` for a box in it."""
    return file if box is None else "{}@{}_{}_{}_{}".format(file, *box)


def parse_id(name: str) -> tuple[str, Box | None]:
    found = _ID.fullmatch(name)
    return (found[1], Box(*map(int, found.groups()[1:]))) if found else (name, None)


class Drawn(NamedTuple):
    """A box as a label file gives it, before its photo has been looked at."""

    corners: Corners = (0, 0, 0, 0)
    relative: bool = False  # fractions of the photo's width and height
    size: tuple[int, int] | None = None  # the photo's width and height, where the file says
    skip: str = ""  # why it is no sample, such as "a crowd"
    fault: str = ""  # why it cannot be read
    track: str = ""  # unique only within its video
    frame: int | None = None
    video: str = ""  # where blank, the photo's folder
