"""Boxes in JSON and XML: COCO, Label Studio, CVAT and Pascal VOC."""

import json
import posixpath
import re
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ...core.boxes import Drawn
from ...core.labels import SPLITS
from ..tables.names import told_apart
from ..tables.table import DOCUMENT_BYTES
from .shapes import BoxFiles, Items, drawn, sized, stem, turned


def read_coco(files: BoxFiles, name: str) -> Items:
    """Also a detector's list of results, in which a photo's id is its name."""
    content = json.loads(files.text(name).read(DOCUMENT_BYTES))
    content = {"annotations": content} if isinstance(content, list) else content
    images = {image["id"]: image for image in content.get("images", ())}
    classes, tags = (
        told_apart({str(one["id"]): one["name"] for one in content.get(key, ())})
        for key in ("categories", "attributes")
    )
    for number, one in enumerate(content["annotations"], 1):
        image = images.get(one["image_id"], {} if images else {"file_name": one["image_id"]})
        label, given = str(one.get("category_id", "")), one.get("attributes", {})
        row = {"image": image.get("file_name"), "label": classes.get(label) if classes else label}
        row |= {"attributes": given} if isinstance(given, list) else {**given, **row}
        if "attribute_ids" in one:
            row["attributes"] = [tags.get(str(tag), tag) for tag in one["attribute_ids"]]
        row |= {key: one[key] for key in ("track_id", "score") if key in one}
        row |= {key: image[key] for key in ("video_id", "frame_id") if key in image}
        outline = one.get("segmentation")
        if one.get("iscrowd") or one.get("ignore"):
            box = Drawn(skip="a crowd" if one.get("iscrowd") else "marked to ignore")
        elif one.get("bbox"):
            box = drawn(one["bbox"], "xywh")
        elif isinstance(outline, dict):
            box = Drawn(fault="it has a run-length mask, and needs a bbox or a polygon")
        elif outline:
            box = drawn([value for polygon in outline for value in polygon], "polygon")
        else:
            yield number, row, None  # a label for the whole photo, as camera-trap sets have
            continue
        yield number, row, sized(box, image.get("width"), image.get("height"))


def read_label_studio(files: BoxFiles, name: str) -> Items:
    """The results that share an id are one region: its shape, its label and its choices."""
    for number, task in enumerate(json.loads(files.text(name).read(DOCUMENT_BYTES)), 1):
        image = task["data"].get("image") or next(iter(task["data"].values()))
        for annotation in task["annotations"]:
            regions: dict[str, tuple[dict[str, Any], Drawn]] = {}
            for result in () if annotation.get("was_cancelled") else annotation["result"]:
                value = result.get("value", {})
                if "width" not in value and "points" not in value:
                    continue
                region = {"image": image}, _region(result)
                row = regions.setdefault(result.get("id") or str(len(regions)), region)[0]
                if answer := value.get(result["type"]):
                    is_class = result["type"].endswith("labels") and "label" not in row
                    answer = answer[0] if isinstance(answer, list) and len(answer) == 1 else answer
                    row["label" if is_class else result["from_name"]] = answer
            yield from ((number, row, box) for row, box in regions.values())


def _region(result: dict[str, Any]) -> Drawn:
    """Its numbers are percentages, and a rectangle turns about its first corner."""
    value, size = result["value"], (result.get("original_width"), result.get("original_height"))
    points = value.get("points") or [(value["x"], value["y"]), (value["width"], value["height"])]
    width, height = size if value.get("rotation") else (1, 1)
    scaled = [part / 100 for x, y in points for part in (x * width, y * height)]
    if value.get("rotation"):
        return sized(turned(drawn(scaled, "xywh"), value["rotation"], (*scaled[:2],)), *size)
    return sized(drawn(scaled, "polygon_relative" if "points" in value else "xywh_relative"), *size)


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


def _cvat_shape(shape: Element) -> Drawn:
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
