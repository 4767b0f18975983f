"""A reader for each box format: COCO, Label Studio, CVAT, Pascal VOC, YOLO and MOT."""

import json
import posixpath
import re
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

import yaml

from ...core import limits
from ...core.boxes import Drawn
from ...core.errors import UserError
from ...core.labels import SPLITS
from ..tables import cells
from ..tables.names import read_names, told_apart
from .files import BoxFiles, sequence, stem
from .shapes import Items, drawn, label_studio_region, numbers, sized, turned, why_skipped

_MOT_CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non-motorized vehicle"),
    *("static person", "distractor", "occluder", "occluder on the ground", "occluder full"),
    *("reflection", "crowd"),
)
_SIDE_FILES = ("classes", "labels", "readme", "requirements")


def read_coco(files: BoxFiles, name: str) -> Items:
    """Also a detector's list of results, in which a photo's id is its name."""
    content = json.loads(files.text(name).read())
    content = {"annotations": content} if isinstance(content, list) else content
    images = _by_id(content, "images", "file_name")
    classes, tags = (
        told_apart({n: cells.text(one["name"]) for n, one in _by_id(content, key, "name").items()})
        for key in ("categories", "attributes")
    )
    for number, one in enumerate(content["annotations"], 1):
        label, photo = cells.value(one.get("category_id")), cells.text(one["image_id"])
        image = images.get(cells.value(photo), {} if images else {"file_name": photo})
        given, outline = one.get("attributes", {}), one.get("segmentation")
        row = {"image": image.get("file_name"), "label": classes.get(label) if classes else label}
        row |= {"attributes": given} if isinstance(given, list) else {**given, **row}
        if "attribute_ids" in one:
            row["attributes"] = [tags.get(cells.value(tag), tag) for tag in one["attribute_ids"]]
        row |= {key: one[key] for key in ("track_id", "score") if key in one}
        row |= {key: image[key] for key in ("video_id", "frame_id") if key in image}
        if why := why_skipped(one):
            box = Drawn(skip=why)
        elif one.get("bbox"):
            box = drawn(one["bbox"], "xywh")
        elif isinstance(outline, dict):
            box = Drawn(fault="it has a run-length mask, and needs a bbox or a polygon")
        elif outline:
            box = drawn([value for polygon in outline for value in polygon], "polygon")
        else:
            box = None  # a label for the whole photo, as camera-trap sets have
        yield number, row, box and sized(box, image.get("width"), image.get("height"))


def _by_id(content: dict[str, Any], key: str, name: str) -> dict[str, Any]:
    """Files that were merged by hand may give one id twice."""
    found: dict[str, Any] = {}
    for one in content.get(key, ()):
        if found.setdefault(cells.value(one["id"]), one).get(name) != one.get(name):
            raise ValueError(f"two of its {key} have the id {one['id']}")
    return found


def read_label_studio(files: BoxFiles, name: str) -> Items:
    """The results that share an id are one region: its shape, its label and its choices."""
    for number, task in enumerate(json.loads(files.text(name).read()), 1):
        image = task["data"].get("image") or next(iter(task["data"].values()))
        for annotation in task["annotations"]:
            regions: dict[str, tuple[dict[str, Any], Drawn]] = {}
            for result in () if annotation.get("was_cancelled") else annotation["result"]:
                value = result.get("value", {})
                if "width" not in value and "points" not in value:
                    files.of_photos.add(cells.column_key(result.get("from_name")))
                    continue
                region = {"image": image}, label_studio_region(value, photo=result)
                row = regions.setdefault(result.get("id") or str(len(regions)), region)[0]
                if answer := value.get(result["type"]):
                    is_class = result["type"].endswith("labels") and "label" not in row
                    answer = answer[0] if isinstance(answer, list) and len(answer) == 1 else answer
                    row["label" if is_class else cells.text(result["from_name"])] = answer
            yield from ((number, row, box) for row, box in regions.values())


def read_cvat(files: BoxFiles, name: str) -> Items:
    """Both "CVAT for images" and "CVAT for video"."""
    root = ElementTree.parse(files.root / name).getroot()
    by_subset = len({one.get("subset") for one in root if one.tag in ("image", "track")}) > 1
    size = [root.findtext(f"meta/*/original_size/{side}") for side in ("width", "height")]
    frames, video, number = {}, files.video(name), 0
    if root.find("track") is not None:
        frames = files.frames(name, root.findtext("meta/task/name", ""))
        if frames and (min(frames), str(max(frames))) == (1, root.findtext("meta/*/size")):
            files.notes["CVAT counts frames from 0, so frame 0 is the photo numbered 1."] = None
            frames = {frame - 1: photo for frame, photo in frames.items()}
    for place, parent in enumerate(one for one in root if one.tag in ("image", "track")):
        for shape in (one for one in parent if one.tag != "tag"):
            row: dict[str, Any] = {"image": parent.get("name"), "label": None}
            for one in shape.iterfind("attribute"):
                row.setdefault(one.attrib["name"], (one.text or "").replace("__undefined__", ""))
            row["label"] = shape.get("label") or parent.get("label")
            row.setdefault("occluded", shape.get("occluded"))
            if parent.tag == "track" and "frame" in shape.attrib:
                frame, track = int(shape.attrib["frame"]), parent.get("id") or row.get("id")
                row["image"] = frames.get(frame) or f"{stem(name)} frame {frame}"
                row |= {"track": posixpath.join(video, track or str(place)), "frame": frame}
            elif parent.tag == "image":
                size = [parent.get("width"), parent.get("height")]
            row |= {"split": parent.get("subset")} if by_subset else {}
            number += 1
            yield number, row, sized(_cvat_shape(shape), *size)


def _cvat_shape(shape: ElementTree.Element) -> Drawn:
    if shape.get("outside") == "1":
        return Drawn(skip="its track is outside the frame")
    if shape.tag == "polygon":
        return drawn(re.split("[,;]", shape.attrib["points"]), "polygon")
    if shape.tag == "mask":
        return drawn([shape.get(key) for key in ("left", "top", "width", "height")], "xywh")
    if shape.tag != "box":
        return Drawn(skip=f"a shape of the kind '{shape.tag}', which is no box or polygon")
    box = drawn([shape.get(key) for key in ("xtl", "ytl", "xbr", "ybr")], "xyxy")
    left, top, right, bottom = box.corners
    return turned(box, float(shape.get("rotation", 0)), ((left + right) / 2, (top + bottom) / 2))


def read_voc(files: BoxFiles, name: str) -> Items:
    """The numbers count as written: the tools that write this format count from 0."""
    root = ElementTree.parse(files.root / name).getroot()
    image = files.photo(name, root.findtext("filename"))
    splits = _voc_splits(files, posixpath.dirname(posixpath.dirname(name)))
    for number, one in enumerate(root.iterfind("object"), 1):
        row = {"image": image, "label": one.findtext("name")}
        row |= {key: one.findtext(key) for key in ("pose", "truncated", "occluded", "difficult")}
        row |= {action.tag: action.text for action in one.iterfind("actions/*")}
        for attribute in one.iterfind("attributes/attribute"):
            row[attribute.findtext("name", "")] = attribute.findtext("value")
        row |= {"split": splits.get(stem(name))} if splits else {}
        corners = [one.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
        size = root.findtext("size/width"), root.findtext("size/height")
        yield number, row, sized(drawn(corners, "xyxy"), *size)


@lru_cache(maxsize=1)
def _voc_splits(files: BoxFiles, folder: str) -> dict[str, str]:
    """trainval.txt comes first, since it repeats train.txt and val.txt."""
    splits: dict[str, str] = {}
    for title in ("trainval", *SPLITS):
        listed = files.text(posixpath.join(folder, f"ImageSets/Main/{title}.txt"))
        if listed.path.is_file():
            splits |= {line: title.replace("trainval", "train") for _, line in listed.numbered()}
    return splits if len(set(splits.values())) > 1 else {}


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
    trimmed = ((line, words.rstrip(",; ")) for line, words in files.text(name).numbered())
    lines = [(n, words.split(max(",;\t", key=words.count))) for n, words in trimmed if words]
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
