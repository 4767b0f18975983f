"""From a file's numbers, and the names that it gives them, to a drawn box."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.boxes import Drawn
from ..tables import cells

# What a reader yields for each box: its number in the file, its cells by column, and the box.
Items = Iterator[tuple[int, dict[str, Any], Drawn | None]]
LARGEST_FRACTION = 1.5  # a box may pass its photo's edge
SKIP_FLAGS = {"iscrowd": "a crowd", "ignore": "marked to ignore"}
_THOUSANDS = re.compile(r" *[1-9],[0-9]{3} *$")
_CORNERS = ("xmin ymin", "left top", "xtl ytl", "x0 y0", "x1 y1", "minx miny")
_FAR_CORNERS = ("xmax ymax", "right bottom", "xbr ybr", "x1 y1", "x2 y2", "maxx maxy")
_CENTRES = ("cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre")
_SIZES = ("w h", "width height")
# Columns' names, the surest first, and the orders that they allow.
_NAMES = {
    **{f"{near} {far}": ["xyxy"] for near, far in zip(_CORNERS, _FAR_CORNERS, strict=True)},
    **{f"{near} {size}": ["xywh"] for size in _SIZES for near in _CORNERS},
    **{f"{centre} {size}": ["cxcywh"] for size in _SIZES for centre in _CENTRES},
    **{f"x y {size}": ["xywh", "cxcywh"] for size in _SIZES},
}
_PREFIX = re.compile(r"^(bbox|box|bb|roi)\.?")


def _key(name: str) -> str:
    return _PREFIX.sub("", cells.column_key(name))


def corner_names(names: Iterable[str]) -> list[str] | None:
    """The four of these names that say that they are a box."""
    # `bbox_width` comes before `width`, which is then the photo's.
    by_key = {_key(name): name for name in sorted(names, key=len)}
    found = (four.split() for four in _NAMES if set(four.split()) <= set(by_key))
    return next(([by_key[key] for key in keys] for keys in found), None)


def orders_of(names: Sequence[str]) -> list[str]:
    """Such as xywh. Empty where the names do not tell."""
    return _NAMES.get(" ".join(map(_key, names)), [])


def numbers(values: Iterable[Any]) -> list[float]:
    """Empty, unless all are numbers. A spreadsheet may write 0.5 as 0,5."""
    try:
        found = [float(v.replace(",", ".") if isinstance(v, str) else v) for v in values]
    except (TypeError, ValueError, OverflowError):
        return []
    return found if all(abs(number) < 1e9 for number in found) else []


def drawn(values: Sequence[Any], format: str) -> Drawn:
    """`format` is a data.box.format, or `polygon` for x, y, x, y and so on."""
    order, _, relative = format.partition("_")
    found = numbers(values)
    if not found or len(found) % 2 or (order != "polygon" and len(found) != 4):
        return Drawn(fault=f"{str(list(values))[:80]} are not the numbers of a box")
    if not relative and (odd := [v for v in values if isinstance(v, str) and _THOUSANDS.match(v)]):
        return Drawn(fault=f"{odd[0]} could hold a decimal comma or thousands; write no comma")
    if relative and max(found) > LARGEST_FRACTION:
        return Drawn(fault=f"{max(found):g} is no fraction of the photo's size")
    if order == "polygon":
        found = [min(found[::2]), min(found[1::2]), max(found[::2]), max(found[1::2])]
    a, b, c, d = found
    if order == "cxcywh":
        a, b = a - c / 2, b - d / 2
    if order.endswith("wh"):
        c, d = a + c, b + d
    fault = "the box ends before it starts" if c < a or d < b else ""
    return Drawn((a, b, c, d), bool(relative), fault=fault)


def turned(box: Drawn, degrees: float, about: tuple[float, float]) -> Drawn:
    """The bounds of a box that is turned clockwise about a point."""
    left, top, right, bottom = box.corners
    pivot, turn = complex(*about), math.e ** (1j * math.radians(degrees))
    points = [pivot + (complex(x, y) - pivot) * turn for x in (left, right) for y in (top, bottom)]
    bounds = [part for point in points for part in (point.real, point.imag)]
    return drawn(bounds, "polygon") if degrees and not box.fault else box


def sized(box: Drawn, width: Any, height: Any) -> Drawn:
    """With its photo's stated size. Some tools write 0 there."""
    size = numbers([width, height])
    return box._replace(size=(round(size[0]), round(size[1]))) if size and all(size) else box


def label_studio_region(value: dict[str, Any], photo: dict[str, Any]) -> Drawn:
    """Its numbers are percentages, and a rectangle turns about its first corner."""
    size = photo.get("original_width"), photo.get("original_height")
    points = value.get("points") or [(value["x"], value["y"]), (value["width"], value["height"])]
    width, height = size if value.get("rotation") else (1, 1)
    scaled = [part / 100 for x, y in points for part in (x * width, y * height)]
    if value.get("rotation"):
        return sized(turned(drawn(scaled, "xywh"), value["rotation"], (*scaled[:2],)), *size)
    return sized(drawn(scaled, "polygon_relative" if "points" in value else "xywh_relative"), *size)


def why_skipped(fields: Mapping[str, Any]) -> str:
    """By COCO's flags. Blank for a box that is a sample."""
    return next((why for key, why in SKIP_FLAGS.items() if cells.yes_no(fields.get(key))), "")
