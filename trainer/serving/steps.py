"""Every step from a photo's file to a model's input, as export.json states it. No Paddle.

`images.decode`, `pack.codec` and `models.preprocessing` take the steps. A test follows these words
with Pillow and OpenCV alone, and must get the same pixels.
"""

from collections.abc import Mapping
from typing import Any

from ..models.preprocessing import LETTERBOX_GREY, Preprocessing

REDUCING_GAP = 3
LONGEST_SIDE = 65_500
Step = dict[str, Any]


def input_steps(pack: Mapping[str, Any], view: Preprocessing, any_size: bool) -> list[Step]:
    """In order. `in_graph` says whether the graph takes a step, or its caller must."""
    steps = [_decode(pack) | {"in_graph": False}, _shrink(pack["size"])]
    if pack["format"] == "jpeg":
        # No graph can do this. It only repeats what the pack's compression did to training images.
        steps.append(_recompress(pack["quality"]) | {"in_graph": False, "optional": any_size})
    if view.center_crop is not None:
        steps.append(_crop(view))
    steps += [_resize(view), *([_pad(view)] if view.letterbox else [])]
    return [step | {"in_graph": step.get("in_graph", any_size)} for step in steps]


def _decode(pack: Mapping[str, Any]) -> Step:
    return {
        "step": "decode",
        "pixel_range": pack.get("pixel_range", "auto"),
        "rule": "8-bit sRGB in the order R, G, B. Turn the picture upright by its EXIF "
        "orientation, convert an embedded ICC profile to sRGB, and lay anything transparent over "
        "white. Samples deeper than 8 bits are mapped linearly from pixel_range onto 0..255: "
        "[low, high], or 'image' for the picture's own range, then clipped and rounded. 'auto' "
        "takes the high byte of 16 bits; for 32 bits, the range runs from 0 to the first of 1 "
        "(floats only), 255, 65535 and the largest sample that holds them all.",
    }


def _shrink(short_side: int) -> Step:
    return {
        "step": "shrink",
        "short_side": short_side,
        "longest_side": LONGEST_SIDE,
        "library": "Pillow",
        "method": "BICUBIC",
        "reducing_gap": REDUCING_GAP,
        "jpeg_draft": 2,
        "rule": "scale = min(1, short_side / min(w, h), longest_side / max(w, h)), and size = "
        "(max(1, round(w * scale)), max(1, round(h * scale))), with halves to even. Unless the "
        "picture has that size, call image.resize(size, method, box, reducing_gap), which "
        "antialiases. box is None, but for a JPEG file: before loading it, call image.draft(None, "
        "size times jpeg_draft), which returns (mode, box). The EXIF turn comes after this step.",
    }


def _recompress(quality: int) -> Step:
    return {
        "step": "recompress",
        "library": "OpenCV",
        "quality": quality,
        "rule": "Encode as JPEG with cv2.imencode at this quality (it takes B, G, R, and "
        "subsamples colour 4:2:0), and decode again.",
    }


def _crop(view: Preprocessing) -> Step:
    return {
        "step": "crop",
        "share": view.center_crop,
        "height": view.height,
        "width": view.width,
        "rule": "scale = share * min(h / height, w / width). Keep rows = max(1, round(height * "
        "scale)) and columns = max(1, round(width * scale)), with halves to even, from top = "
        "(h - rows) // 2 and left = (w - columns) // 2.",
    }


def _resize(view: Preprocessing) -> Step:
    size = (
        "rows = floor(h * width / w + 0.5), held to 1..height, and columns = floor(w * height / h "
        "+ 0.5), held to 1..width."
        if view.letterbox
        else "rows = height and columns = width, whatever the picture's shape."
    )
    return {
        "step": "resize",
        "height": view.height,
        "width": view.width,
        "keep_shape": view.letterbox,
        "library": "OpenCV",
        "method": "INTER_LINEAR",
        "method_beyond_twofold": "INTER_AREA",
        "rule": f"{size} Call cv2.resize to (columns, rows), with method_beyond_twofold if "
        "h > 2 * rows or w > 2 * columns, and otherwise with method.",
    }


def _pad(view: Preprocessing) -> Step:
    return {
        "step": "pad",
        "height": view.height,
        "width": view.width,
        "value": LETTERBOX_GREY,
        "rule": "Fill height by width with value, and put the picture at top = (height - h) // 2 "
        "and left = (width - w) // 2.",
    }
