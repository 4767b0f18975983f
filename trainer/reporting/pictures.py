"""Photos and heat maps as data: addresses, for a page that loads nothing."""

import base64
import io

import numpy as np
from PIL import Image

_SIDE = 160  # pixels; about 8 kB a photo
# A heat map's colour and opacity at four of its values. The photo must still show through.
_STOPS = (0, 90, 175, 255)
_RGBA = ((10, 20, 60, 120), (120, 30, 140, 70), (250, 90, 20, 125), (255, 240, 60, 170))


def picture(pixels: np.ndarray, side: int = _SIDE) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    # The page enlarges a tiny image, and JPEG's blocks with it.
    return _address(image, "png") if max(image.size) <= 64 else _address(image, "jpeg", quality=85)


def heat_picture(heat: np.ndarray) -> str:
    """uint8 [rows, columns], to lay over its photo. The value is the index into the palette."""
    palette = np.stack([np.interp(range(256), _STOPS, part) for part in np.array(_RGBA).T], axis=1)
    image = Image.fromarray(heat)
    image.putpalette(palette.round().astype(np.uint8).tobytes(), "RGBA")
    return _address(image, "png")


def _address(image: Image.Image, kind: str, **options: int) -> str:
    data = io.BytesIO()
    image.save(data, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
