"""From a file's numbers to a drawn box, and from a label file to the photos that it means."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.boxes import Drawn
from ...core.errors import UserError
from ...data.images.walk import Tree
from ..config import DataParams
from ..tables import cells
from ..tables.table import TextFile

# What a reader yields for each box: its number in the file, its cells by column, and the box.
Items = Iterator[tuple[int, dict[str, Any], Drawn | None]]
LARGEST_FRACTION = 1.5  # a box may pass its photo's edge
SKIP_FLAGS = {"iscrowd": "a crowd", "ignore": "marked to ignore"}
_THOUSANDS = re.compile(r" *[1-9],[0-9]{3} *$")
_BESIDE = re.compile(r"(?i)(.*/|)(?:labels|annotations)(/.*|)")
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


def stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def frame_number(name: str) -> int | None:
    found = re.search(r"([0-9]{1,18})\D*$", stem(name))
    return int(found[1]) if found else None


def sequence(name: str) -> str:
    """The folder of a track file's video."""
    return re.sub("(^|/)(gt|det)$", "", posixpath.dirname(name))


class BoxFiles:
    """The label files that are read together, and the photos among which theirs are."""

    def __init__(self, tree: Tree, names: Sequence[str], params: DataParams) -> None:
        self.root, self.params = tree.root, params
        self.notes: dict[str, None] = {}
        self.of_photos: set[str] = set()  # the keys of answers that are about a whole photo
        self._sequences = Counter(map(sequence, names))
        self._folders: dict[str, dict[str, str]] = {}
        inside = posixpath.normpath((params.image_folder or ".").replace("\\", "/"))
        for name in [n for n in tree.images if n.startswith(f"{inside}/")] or tree.images:
            self._folders.setdefault(posixpath.dirname(name), {})[stem(name)] = name
        self._stems = {one for photos in self._folders.values() for one in photos}

    def text(self, name: str) -> TextFile:
        return TextFile(self.root / name, self.params.encoding)

    def photo(self, name: str, stated: str | None = None) -> str:
        """For a file that labels one photo. Its name counts first: renaming leaves `stated` old."""
        written = stem(name) if stem(name) in self._stems or not stated else stated
        folders = [posixpath.dirname(name)]
        if beside := _BESIDE.fullmatch(folders[0]):
            folders += [f"{beside[1]}{word}{beside[2]}" for word in ("images", "JPEGImages")]
        # With the folder, so that train's missing 1.jpg is not taken for val's.
        home = next((folder for folder in folders if folder in self._folders), None)
        if home is None or written == stated != stem(name):
            return written
        return self._folders[home].get(written) or posixpath.join(home, written)

    def video(self, name: str) -> str:
        """A name for a track file's video, or blank where there is no other video."""
        if self._sequences.total() == 1:
            return ""
        alone = self._sequences[sequence(name)] == 1
        return sequence(name) if alone else posixpath.splitext(name)[0]

    def frames(self, name: str, title: str = "") -> dict[int, str]:
        """The photos of a track file's video, by the number that ends each one's name."""
        own, every = sequence(name), list(self._folders)
        under = [folder for folder in every if f"{folder}/".startswith(f"{own}/".lstrip("/"))]
        titles = {stem(name), title} - {"", "gt", "det", "annotations"}
        folders = (
            [folder for folder in under or every if titles & set(folder.split("/"))]
            or (under if self._sequences[own] == 1 else [])
            or [folder for folder in every if own and folder.endswith(f"{stem(own)}/img1")]
            or (every if self._sequences.total() == 1 else [])
        )
        frames: dict[int, str] = {}
        for folder in [folder for folder in folders if stem(folder) == "img1"] or folders:
            for photo in self._folders[folder].values():
                number = frame_number(photo)
                if number is not None and frames.setdefault(number, photo) != photo:
                    raise UserError(
                        f"{name}: frame {number} could be {frames[number]} or {photo}.",
                        hint="Keep its frames in a folder of their own, named as this file is.",
                    )
        return frames
