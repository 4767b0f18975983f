"""Images with more than 8 bits a sample, brought down to 8 by `data.pixel_range`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

PixelRange = Sequence[float] | str  # [low, high], "image" or "auto"
SIXTEEN_BITS = 65535


class Depth(NamedTuple):
    """Of an image's own samples. All are 0 for an 8-bit image."""

    white: float = 0  # as `auto` takes it
    low: float = 0
    high: float = 0


def eight_bit(
    file: Image.Image, pixel_range: PixelRange, content: Callable[[], bytes]
) -> tuple[Image.Image, Depth]:
    """Loads `file`, whose bytes `content` gives."""
    tiles = getattr(file, "tile", ()) if file.format in ("PNG", "TIFF") else ()
    is_deep = any(";16" in str(tile[3]) for tile in tiles)  # loading forgets this
    file.load()
    if file.mode.startswith(("I", "F")):
        return _grey(file, pixel_range)
    if is_deep and file.mode in ("RGB", "RGBA"):
        return _colour(file, pixel_range, content)
    return file, Depth()


def _grey(file: Image.Image, pixel_range: PixelRange) -> tuple[Image.Image, Depth]:
    """Pillow's own conversion would clip it to white."""
    values = np.asarray(file)
    known = values[np.isfinite(values)] if file.mode == "F" else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
    is_sixteen = file.mode.startswith("I;16") or (file.format, file.mode) == ("PPM", "I")
    # 32-bit samples have no agreed white: take the first usual one that holds them.
    usual = (1, 255, SIXTEEN_BITS) if file.mode == "F" else (255, SIXTEEN_BITS)
    white = SIXTEEN_BITS if is_sixteen else next((top for top in usual if high <= top), high)
    depth = Depth(white, low, high)
    if is_sixteen and pixel_range == "auto":
        grey = (values >> 8).astype(np.uint8)
    else:
        grey = _scaled(values, pixel_range, depth)
    if "transparency" in file.info:
        opaque = (values != file.info["transparency"]).astype(np.uint8) * 255
        grey = np.dstack([grey, opaque])
    return Image.fromarray(grey), depth


def _colour(
    file: Image.Image, pixel_range: PixelRange, content: Callable[[], bytes]
) -> tuple[Image.Image, Depth]:
    """Pillow keeps only the high byte of 16-bit colour, so OpenCV reads it where more is needed."""
    if pixel_range == "auto":
        high_bytes = np.asarray(file)[..., :3]
        low, high = 256 * int(high_bytes.min()), 256 * int(high_bytes.max()) + 255
        return file, Depth(SIXTEEN_BITS, low, high)
    import cv2

    read = cv2.imdecode(np.frombuffer(content(), np.uint8), cv2.IMREAD_UNCHANGED)
    if read is None or read.ndim != 3 or read.shape[:2] != (file.height, file.width):
        raise OSError("its 16-bit colour cannot be read")
    values = read[..., 2::-1]
    depth = Depth(SIXTEEN_BITS, float(values.min()), float(values.max()))
    image = Image.fromarray(_scaled(values, pixel_range, depth))
    if file.mode == "RGBA":
        image.putalpha(file.getchannel("A"))
    return image, depth


def _scaled(values: np.ndarray, pixel_range: PixelRange, depth: Depth) -> np.ndarray:
    if isinstance(pixel_range, str):
        low, high = (depth.low, depth.high) if pixel_range == "image" else (0, depth.white)
    else:
        low, high = pixel_range
    shifted = np.nan_to_num(values.astype(np.float32) - np.float32(low), posinf=0, neginf=0)
    return (shifted * (255 / ((high - low) or 1))).clip(0, 255).round().astype(np.uint8)
