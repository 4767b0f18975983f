"""The one image decoder, for prepare and predict: pixels as a viewer shows them."""

import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError

from ..core import limits
from ..core.errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")  # some of Pillow's others run programs
_ORIENTATION = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HUGE_PIXELS = 30_000_000
_one_huge_image = threading.RLock()  # or memory would grow with the number of cores


class BadImage(UserError):
    """An image that cannot be decoded. `reason` is the message without the file's name."""

    def __init__(self, source: Path | bytes, reason: str) -> None:
        super().__init__(f"{source if isinstance(source, Path) else 'The image'}: {reason}.")
        self.reason = reason


def decode(source: Path | bytes) -> np.ndarray:
    """uint8 RGB [height, width, 3], upright, with anything transparent laid over white."""
    return shrunk(source, None)


FACTS = np.dtype([("height", "<i4"), ("width", "<i4")])  # what the audit is told of an image


def read_photo(source: Path | bytes, settings: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The pixels for a pack with these settings, and one FACTS record."""
    pixels = shrunk(source, settings["size"])
    return pixels, np.array(pixels.shape[:2], FACTS)


def shrunk(source: Path | bytes, short_side: int | None) -> np.ndarray:
    """Like `decode`, and reduced if its short side is longer than `short_side`."""
    with _opened(source) as file:
        target = _target(file.size, short_side)
        box = None
        if target != file.size:  # JPEG can skip detail, which is several times faster
            drafted = file.draft(None, (2 * target[0], 2 * target[1]))
            box = drafted[1] if drafted else None
        with _one_huge_image if file.width * file.height > _HUGE_PIXELS else nullcontext():
            file.load()
            # Plain grey stays so until it is small: a large scan then needs far less memory.
            is_grey = file.mode in ("1", "L") and not file.has_transparency_data
            image = file.convert("L") if is_grey else _as_rgb(file)
            if box is None:
                target = _target(image.size, short_side)  # loading a TIFF turns it upright
            if target != image.size:
                image = image.resize(target, Image.Resampling.BICUBIC, box, reducing_gap=3)
            if (turn := _turn(file)) is not None:
                image = image.transpose(turn)
            return np.array(image.convert("RGB") if is_grey else image)


def _target(size: tuple[int, int], short_side: int | None) -> tuple[int, int]:
    if short_side is None:
        return size
    scale = min(1, short_side / min(size), 65_500 / max(size))  # JPEG holds no longer side
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    too_large = f"it has over {limits.IMAGE_PIXELS:,} pixels, which is the limit; scale it down"
    try:
        if isinstance(source, Path) and source.exists() and not source.is_file():
            raise BadImage(source, "it is not a file")
        size = source.stat().st_size if isinstance(source, Path) else len(source)
        if size > limits.IMAGE_BYTES:
            raise BadImage(source, f"it has over {limits.IMAGE_BYTES:,} bytes, which is the limit")
        if size == 0:
            raise BadImage(source, "the file is empty")
        file = source if isinstance(source, Path) else io.BytesIO(source)
        with _within_our_limit(file) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise BadImage(source, too_large)
            yield image
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(source, too_large) from None
    except UnidentifiedImageError:
        raise BadImage(source, "it is not a JPEG, PNG, WebP, BMP, TIFF or GIF image") from None
    except MemoryError:
        # Not a BadImage: what a pack holds must not depend on the machine's memory.
        name = source if isinstance(source, Path) else "an image"
        raise UserError(f"There is too little memory to decode {name}. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        cause = error.strerror if isinstance(error, OSError) else None
        raise BadImage(source, cause or f"it is damaged ({error})") from None


@contextmanager
def _within_our_limit(file: Path | io.BytesIO) -> Iterator[Image.Image]:
    """Pillow's size limit belongs to the host program. It is lifted only for an image above it."""
    with ExitStack() as stack:
        try:
            image = Image.open(file, formats=_FORMATS)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            stack.enter_context(_one_huge_image)
            stack.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
            Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS
            image = Image.open(file, formats=_FORMATS)
        yield stack.enter_context(image)


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # viewers show a photo whose EXIF is damaged
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    return None


def _as_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) else None
    if transform:
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


def _eight_bit(image: Image.Image) -> Image.Image:
    """Deep grey, which Pillow's own conversion would clip to white."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        grey = (values >> 8).astype(np.uint8)
    else:  # 32-bit samples have no agreed white: take the first usual one that holds them
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        top = float(values.max())
        usual = (1, 255, 65535) if image.mode == "F" else (255, 65535)
        white = next((level for level in usual if top <= level), top)
        grey = (values * (255 / white)).clip(0, 255).round().astype(np.uint8)
    if "transparency" in image.info:
        opaque = (values != image.info["transparency"]).astype(np.uint8) * 255
        return Image.fromarray(np.dstack([grey, opaque]))
    return Image.fromarray(grey)


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, or damaged, or not for this kind of image."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(source).casefold():
            return None
        srgb = ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, threads may share a transform.
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
