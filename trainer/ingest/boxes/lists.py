"""Boxes as lines of numbers: YOLO's file for each photo, and MOT's for each video."""

import posixpath
from functools import lru_cache
from pathlib import PurePosixPath

import yaml

from ...core import limits
from ...core.boxes import Drawn
from ...core.errors import UserError
from ..tables import cells
from ..tables.names import read_names, told_apart
from .shapes import BoxFiles, Items, drawn, numbers, sequence, stem

_MOT_CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non-motorized vehicle"),
    *("static person", "distractor", "occluder", "occluder on the ground", "occluder full"),
    *("reflection", "crowd"),
)
_SIDE_FILES = ("classes", "labels", "readme", "requirements")


def is_side_file(name: str) -> bool:
    """Class names or a list of photos, which lie among YOLO's label files."""
    title = stem(name).lower()
    return title.partition(".")[0] in _SIDE_FILES or title in ("train", "val", "valid", "test")


def read_yolo(files: BoxFiles, name: str) -> Items:
    """A class, then a box or a polygon. A detector's box may have a score and a track after it."""
    if is_side_file(name):
        return
    names, has_keypoints = _yolo_names(files, posixpath.dirname(name))
    lines = [(line, words.split()) for line, words in files.text(name).numbered()]
    tracked = any(len(words) in (6, 7) for _, words in lines) and all(
        len(words) == 5 or (len(words) < 8 and words[-1].isdigit()) for _, words in lines
    )
    for line, (label, *values) in lines:
        row = {"image": files.photo(name), "label": names.get(cells.number(label) or "", label)}
        if tracked and len(values) > 4:
            row["track"] = values.pop()
        if len(values) == 5:
            if _fits(values[1:]) and not _fits(values[:4]):
                raise UserError(
                    f"{name} line {line} could be class, box, score, as YOLO writes it; or class, "
                    "score, box, the only reading that fits in the photo. Put the score last."
                )
            row["score"] = values.pop()
        is_box = len(values) <= 4 or has_keypoints
        box = drawn(values[:4], "cxcywh_relative") if is_box else drawn(values, "polygon_relative")
        if names and cells.number(label) not in names:
            box = Drawn(fault=f"its class is {label[:20]}, and only {len(names)} have a name")
        yield line, row, box


def _fits(values: list[str]) -> bool:
    box = drawn(values, "cxcywh_relative")
    return not box.fault and all(-0.05 < corner < 1.05 for corner in box.corners)


@lru_cache(maxsize=64)
def _yolo_names(files: BoxFiles, folder: str) -> tuple[dict[str, str], bool]:
    """The classes' names, from this folder or one just above, and whether boxes have keypoints."""
    for above in [PurePosixPath(folder), *PurePosixPath(folder).parents][:3]:
        for pattern in ("*.yaml", "*.yml", "*.names", "classes.txt"):
            for path in sorted((files.root / above).glob(pattern)):
                text, about = files.text(str(above / path.name)), {}
                if path.suffix in (".names", ".txt"):
                    about = {"names": read_names(text)}
                elif "names" in (content := text.read(limits.LINE_CHARACTERS)):
                    try:
                        about = yaml.load(content, yaml.BaseLoader)  # or the class `no` is False
                    except yaml.YAMLError as error:
                        raise UserError(f"{path} is not valid YAML: {error}") from None
                if isinstance(about, dict) and isinstance(names := about.get("names"), list | dict):
                    pairs = names.items() if isinstance(names, dict) else enumerate(names)
                    found = {} if files.params.names else {str(n): str(one) for n, one in pairs}
                    return told_apart(found), "kpt_shape" in about
    return {}, False


def read_mot(files: BoxFiles, name: str) -> Items:
    """frame, track, box; then flag, class and visibility in a gt file, else score and class."""
    frames, video = files.frames(name), files.video(name)
    lines = [(line, words.split(",")) for line, words in files.text(name).numbered()]
    if 0 in frames and all(cells.number(words[0]) != "0" for _, words in lines):
        files.notes["MOT counts frames from 1, so frame 1 is the photo numbered 0."] = None
        frames = {frame + 1: photo for frame, photo in frames.items()}
    is_truth, names = stem(name).startswith("gt"), list(_MOT_CLASSES)
    if (own := files.text(posixpath.join(posixpath.dirname(name), "labels.txt"))).path.is_file():
        names = [words for _, words in own.numbered()]
    classes = {str(number): one for number, one in enumerate(names, 1)} if is_truth else {}
    for line, words in lines:
        frame, track, *_, flag, label, visible = map(cells.value, [*words, *[""] * 9][:9])
        number = int(cells.number(frame) or -1)
        missing = f"{stem(sequence(name)) or stem(name)} frame {frame}"
        row = {"image": frames.get(number, missing), "frame": frame}
        row["track"] = "" if track == "-1" else posixpath.join(video, track)
        label = label if 7 < len(words) < 10 else "1" if is_truth else ""  # else 3D coordinates
        row["label"] = label if files.params.names else classes.get(label, label)
        row |= {"visibility": visible} if is_truth else {"score": flag}
        ignored = is_truth and numbers([flag]) == [0]
        yield line, row, Drawn(skip="marked to ignore") if ignored else drawn(words[2:6], "xywh")
