"""Writing export.json, which tells a caller in any language how to use the graph.

`Model.preprocess` takes the steps of `input_steps`. A test follows these words with Pillow and
OpenCV alone, and must get the same pixels.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core.files import write_json
from ..inference.drift import DRIFT_FILE
from ..inference.manifest import EXPORT_FILE, INPUT, VERSION, Manifest
from ..models.model_folder import write_checksums
from ..models.preprocessing import LETTERBOX_GREY, Preprocessing

REDUCING_GAP = 3
LONGEST_SIDE = 65_500
_RESIZE = {
    "bilinear": {
        "library": "OpenCV",
        "method": "INTER_LINEAR",
        "method_beyond_twofold": "INTER_AREA",
        "rule": "Call cv2.resize to (columns, rows), with method_beyond_twofold if "
        "h > 2 * rows or w > 2 * columns, and otherwise with method.",
    },
    "bicubic": {
        "library": "Pillow",
        "method": "BICUBIC",
        "rule": "Call image.resize((columns, h), method), then resize that to (columns, rows).",
    },
}
_TO_FLOAT = {
    "step": "scale",
    "in_graph": False,
    "divisor": 255,
    "layout": "NCHW",
    "rule": "Divide by divisor as float32, and put the channels first. Subtract no mean: the graph "
    "normalises. From B, G, R, this is cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True).",
}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """With the checksums, so the graph must be there already."""
    space, transform = manifest.space, manifest.preprocessing
    steps = list(input_steps(manifest.pack, transform, manifest.any_size))
    about = {
        "format_version": VERSION,
        "format": manifest.format,
        "files": manifest.files,
        "int8": manifest.int8,
        "input": {
            "name": INPUT,
            "dtype": "float32" if manifest.float_input else "uint8",
            "shape": manifest.input_shape,
            "channels": "RGB",
            "any_size": manifest.any_size,
            "steps": [*steps, _TO_FLOAT] if manifest.float_input else steps,
            "pack": manifest.pack,
            "view": asdict(transform),
        },
        "output": _outputs(manifest),
        "outputs": manifest.outputs,
        "feature_width": manifest.feature_width,
        "labels": space.to_json(),
        "decisions": manifest.decisions.to_json(space),
    }
    write_json(folder / EXPORT_FILE, about)
    reference = [DRIFT_FILE] if (folder / DRIFT_FILE).is_file() else []
    write_checksums(folder / EXPORT_FILE, [*manifest.files, *reference])


def _outputs(manifest: Manifest) -> list[dict[str, Any]]:
    rule = (
        "One column for each name in outputs, with the temperature applied. A binary attribute is "
        "yes above its entry in decisions.thresholds; elsewhere the likeliest value wins. An "
        "answer's confidence is its probability, which for no is 1 less that of yes."
    )
    if manifest.decisions.triage.accept:
        rule += (
            " Accept an answer whose confidence is at least its entry in decisions.accept (label "
            "for the class, else under attributes), and review the others. null accepts nothing."
        )
    reject = "Above decisions.reject.distance, reject the photo, whatever its confidences."
    search = "The backbone's output, for search and clustering. Compare by cosine."
    outputs: list[dict[str, Any]] = [
        {"name": "probabilities", "shape": [None, manifest.space.width], "rule": rule},
        {"name": "distance", "shape": [None], "rule": reject},
        {"name": "features", "shape": [None, manifest.feature_width], "rule": search},
    ]
    return [one for one in outputs if one["name"] in manifest.graph_outputs]


def input_steps(
    pack: Mapping[str, Any], transform: Preprocessing, any_size: bool
) -> Iterator[dict[str, Any]]:
    """In order. `in_graph` says whether the graph takes a step, or its caller must."""
    shape = {"in_graph": any_size, "height": transform.height, "width": transform.width}
    yield {
        "step": "decode",
        "in_graph": False,
        "pixel_range": pack.get("pixel_range", "auto"),
        "bands": pack.get("bands"),
        "rule": "8-bit sRGB in the order R, G, B. Turn the picture upright by its EXIF "
        "orientation, convert an embedded ICC profile to sRGB, and lay anything transparent over "
        "white; an alpha that is opaque in under 1% of the pixels, and clear in at most half, is "
        "ignored. Samples deeper than 8 bits are mapped linearly from pixel_range onto 0..255: "
        "[low, high], or 'image' for the picture's own range, then clipped and rounded. 'auto' "
        "takes the top 8 bits of up to 16; for 32 bits, the range runs from 0 to the first of 1 "
        "(floats only), 255, 65535 and the largest sample that holds them all. Unless bands is "
        "null, a TIFF's R, G and B are the bands of those numbers, from 1; one number gives grey.",
    }
    yield {
        "step": "shrink",
        "in_graph": any_size,
        "short_side": pack["size"],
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
    if pack["format"] == "jpeg":  # it repeats what the pack did to the training images
        yield {
            "step": "recompress",
            "in_graph": False,
            "optional": any_size,
            "library": "OpenCV",
            "quality": pack["quality"],
            "rule": "Encode as JPEG with cv2.imencode at this quality (it takes B, G, R, and "
            "subsamples colour 4:2:0), and decode again.",
        }
    if transform.center_crop is not None:
        yield {
            "step": "crop",
            "share": transform.center_crop,
            **shape,
            "rule": "scale = share * min(h / height, w / width). Keep rows = max(1, round(height "
            "* scale)) and columns = max(1, round(width * scale)), with halves to even, from top = "
            "(h - rows) // 2 and left = (w - columns) // 2.",
        }
    size = (
        "rows = floor(h * width / w + 0.5), held to 1..height, and columns = floor(w * height / h "
        "+ 0.5), held to 1..width."
        if transform.letterbox
        else "rows = height and columns = width, whatever the picture's shape."
    )
    method = _RESIZE[transform.interpolation]
    rule = f"{size} {method['rule']}"
    yield {"step": "resize", **shape, "keep_shape": transform.letterbox, **method, "rule": rule}
    if transform.letterbox:
        yield {
            "step": "pad",
            **shape,
            "value": LETTERBOX_GREY,
            "rule": "Fill height by width with value, and put the picture at top = (height - h) "
            "// 2 and left = (width - w) // 2.",
        }
