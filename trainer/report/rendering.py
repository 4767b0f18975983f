"""What all pages use: templates that escape text, pictures as data URLs, and similar photos."""

import base64
import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

# A project's own template takes the place of ours.
_FOLDERS = (Path("plugins/report/templates"), Path(__file__).with_name("templates"))
_SIDE = 160  # pixels; about 8 kB a photo
# A heat map's colour and opacity at four of its values. The photo must still show through.
_STOPS = (0, 90, 175, 255)
_RGBA = ((10, 20, 60, 120), (120, 30, 140, 70), (250, 90, 20, 125), (255, 240, 60, 170))


def render(name: str, **values: Any) -> str:
    """NAME.html, with page.css and any NAME.css as `style`, and any NAME.js as `script`."""
    loader = FileSystemLoader(_FOLDERS)
    templates = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["thousands"] = "{:,}".format

    def source(*files: str) -> Markup:
        found = (file for file in dict.fromkeys(files) if file in loader.list_templates())
        return Markup("".join(loader.get_source(templates, file)[0] for file in found))

    style, script = source("page.css", f"{name}.css"), source(f"{name}.js")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = templates.get_template(f"{name}.html")
    return page.render(values, style=style, script=script, script_hash=script_hash)


def picture(pixels: np.ndarray, side: int = _SIDE) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    # The page enlarges a tiny image, and JPEG's blocks with it.
    if max(image.size) <= 64:
        return _data_url(image, "png")
    return _data_url(image, "jpeg", quality=85)


def whole_picture(pixels: np.ndarray | None) -> str | None:
    """Of the photo around a box. A sample that is a whole photo has none."""
    return None if pixels is None else picture(pixels, 3 * _SIDE // 2)


def heat_picture(heat_map: np.ndarray) -> str:
    """uint8 [rows, columns], to lay over its photo. The value is the index into the palette."""
    palette = np.stack([np.interp(range(256), _STOPS, part) for part in np.array(_RGBA).T], axis=1)
    image = Image.fromarray(heat_map)
    image.putpalette(palette.round().astype(np.uint8).tobytes(), "RGBA")
    return _data_url(image, "png")


def _data_url(image: Image.Image, kind: str, **options: int) -> str:
    data = io.BytesIO()
    image.save(data, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def nearest(queries: np.ndarray, pool: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of features, its nearest rows in `pool` and their cosines: [queries, count]."""
    own, lengths = (np.sqrt(np.einsum("ij,ij->i", x, x)) + 1e-12 for x in (queries, pool))
    count = min(count, len(pool))
    positions, cosines = np.empty((len(queries), count), int), np.empty((len(queries), count))
    for start in range(0, len(queries), 64):
        for row, scores in enumerate(queries[start : start + 64] @ pool.T / lengths, start):
            best = np.argpartition(-scores, count - 1)[:count]
            positions[row] = best[np.lexsort((best, -scores[best]))]
            cosines[row] = scores[positions[row]] / own[row]
    return positions, cosines
