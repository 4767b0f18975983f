"""Images with more than 8 bits a sample, brought down to 8 by `data.pixel_range`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

# [low, high] in the file's own samples; "image" for its own range; "auto" for its type's.
PixelRange = Sequence[float] | str
SIXTEEN_BITS = 65535
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0  # a TIFF tag, and its value


class Depth(NamedTuple):
    """Of an image's own samples, without hot and dead pixels. All are 0 for an 8-bit image."""

    white: float = 0  # as `auto` takes it
    low: float = 0
    high: float = 0


def eight_bit(
    file: Image.Image, pixel_range: PixelRange, content: Callable[[], bytes]
) -> tuple[Image.Image, Depth]:
    """Loads `file`, whose bytes `content` gives."""
    white = _declared_white(file, content)
    file.load()
    if file.mode.startswith(("I", "F")):
        return _grey(file, white, pixel_range)
    if white > 255 and file.mode in ("RGB", "RGBA"):
        return _colour(file, white, pixel_range, content())
    return file, Depth()


def from_samples(values: np.ndarray, pixel_range: PixelRange) -> tuple[Image.Image, Depth]:
    """The same, from [height, width, 3] of any type."""
    if values.dtype == np.uint8:
        return Image.fromarray(values), Depth()
    white = SIXTEEN_BITS if values.dtype == np.uint16 else _usual_white(values)
    depth = Depth(white, *_extremes(values, trimmed=True))
    return Image.fromarray(_scaled(values, pixel_range, white)), depth


def _usual_white(values: np.ndarray) -> float:
    """32-bit samples have no agreed white: take the first usual one that fits."""
    usual, high = (1, 255) if values.dtype.kind == "f" else (255,), _extremes(values)[1]
    return next((top for top in (*usual, SIXTEEN_BITS) if high <= top), high)


def _declared_white(file: Image.Image, content: Callable[[], bytes]) -> int:
    """The largest sample that the header allows, which loading forgets. 255 if it is not deep."""
    decoding = next((tile[3] for tile in getattr(file, "tile", ())), None)
    if file.format == "JPEG2000":
        data = content()
        precision = data[data.index(b"\xff\x4f\xff\x51") + 42] & 0x7F  # Ssiz, in the SIZ marker
        return min((2 << precision) - 1, SIXTEEN_BITS)
    if file.format == "PPM" and isinstance(decoding, tuple) and isinstance(decoding[-1], int):
        return max(decoding[-1], 255)  # its maxval
    is_deep = file.format in ("PNG", "TIFF", "PPM") and ";16" in str(decoding)
    return SIXTEEN_BITS if is_deep else 255


def _grey(file: Image.Image, white: float, pixel_range: PixelRange) -> tuple[Image.Image, Depth]:
    """Pillow's own conversion would clip it to white, and ignore a TIFF's WhiteIsZero."""
    values = np.asarray(file)
    is_sixteen = file.mode.startswith("I;16") or (file.format, file.mode) == ("PPM", "I")
    if not is_sixteen:
        white = _usual_white(values)
    elif white <= 255:
        white = SIXTEEN_BITS
    if getattr(file, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        values = white - values
    own = values
    if is_sixteen and white < SIXTEEN_BITS:  # Pillow has stretched them to 16 bits
        own = np.round(values / (65535 / white if file.format == "PPM" else 65536 / (white + 1)))
    depth = Depth(white, *_extremes(own, trimmed=True))
    top_bits = is_sixteen and pixel_range == "auto"
    grey = (values >> 8).astype(np.uint8) if top_bits else _scaled(own, pixel_range, white)
    if "transparency" in file.info:
        opaque = (values != file.info["transparency"]).astype(np.uint8) * 255
        grey = np.dstack([grey, opaque])
    return Image.fromarray(grey), depth


def _colour(
    file: Image.Image, white: int, pixel_range: PixelRange, content: bytes
) -> tuple[Image.Image, Depth]:
    """Pillow keeps only the top 8 bits of deep colour, so OpenCV reads it."""
    import cv2

    read = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if read is None or read.ndim != 3 or read.shape[:2] != (file.height, file.width):
        if pixel_range == "auto":
            return file, Depth(white, 0, white)
        raise OSError("its 16-bit colour cannot be read")
    values = read[..., 2::-1]
    depth = Depth(white, *_extremes(values, trimmed=True))
    if pixel_range == "auto":
        return file, depth
    image = Image.fromarray(_scaled(values, pixel_range, white))
    if file.mode == "RGBA":
        image.putalpha(file.getchannel("A"))
    return image, depth


def _extremes(values: np.ndarray, trimmed: bool = False) -> tuple[float, float]:
    """The lowest and highest finite sample. `trimmed` leaves out a thousandth at each end."""
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    outer = max(1, known.size // 1000) if trimmed and known.size > 3 else 0
    if outer:
        known = np.partition(known, (outer, -1 - outer))[outer:-outer]
    return (float(known.min()), float(known.max())) if known.size else (0, 0)


def _scaled(values: np.ndarray, pixel_range: PixelRange, white: float) -> np.ndarray:
    if isinstance(pixel_range, str):
        pixel_range = _extremes(values) if pixel_range == "image" else (0, white)
    low, high = pixel_range
    shifted = np.nan_to_num(values.astype(np.float32) - np.float32(low), posinf=0, neginf=0)
    return (shifted * (255 / ((high - low) or 1))).clip(0, 255).round().astype(np.uint8)
