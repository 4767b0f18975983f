"""The one image decoder, for prepare and predict: pixels as a viewer shows them."""

import io
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError

from ...core import limits
from ...core.errors import UserError
from .bands import is_transparency, read_bands, tiff_page, unexplained_bands
from .deep import Depth, PixelRange, eight_bit, from_samples

Source = Path | bytes
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"}
)
# Some of Pillow's other formats run programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_HEIF = re.compile(rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION, _BICUBIC = 0x0112, Image.Resampling.BICUBIC
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG_TURNS = rb"eXIf|Raw profile|Orientation"
_JPEG_END = b"\xff\xd9"
# With restart markers, so that a file cut just before one of its own takes the noise too.
_NOISE = b"".join(bytes([*range(0xDB, 0x50, -7), 0xFF, restart]) for restart in range(0xD0, 0xD8))
_TOO_LARGE = f"it has over {limits.IMAGE_PIXELS:,} pixels, which is the limit; scale it down"
_HUGE_PIXELS = 30_000_000
_one_huge_image = threading.RLock()  # or memory would grow with the number of cores


class BadImage(UserError):
    """An image that cannot be decoded. `reason` is the message without the file's name."""

    def __init__(self, source: Source, reason: str) -> None:
        super().__init__(f"{source if isinstance(source, Path) else 'The image'}: {reason}.")
        self.reason = reason


class TooLarge(BadImage):
    """An image over the limit on pixels."""


# What the audit is told of an image.
FACTS = np.dtype(
    [
        ("height", "<i4"),  # as packed
        ("width", "<i4"),
        ("brightest", "u1"),  # of the packed pixels
        ("contrast", "u1"),  # the widest range of one channel
        ("white", "<f4"),  # the sample that `auto` takes for white; 0 for an 8-bit image
        ("low", "<f4"),  # of a deep image's own samples
        ("high", "<f4"),
    ]
)


def read_photo(source: Source, settings: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The pixels for a pack with these settings, and one FACTS record. A size of None keeps all.

    They are uint8 RGB [height, width, 3], upright, with anything transparent laid over white.
    """
    return described(*upright(source, settings))


def upright(source: Source, settings: Mapping[str, Any]) -> tuple[Image.Image, Depth]:
    """What `read_photo` decodes, still as an image."""
    size, pixel_range = settings["size"], settings.get("pixel_range", "auto")
    with _refusing(source):
        is_tiff = _read(source, 4) in _TIFF
        if is_tiff and (bands := settings.get("bands")):
            try:
                samples, orientation = read_bands(_reader(source), bands)
            except ValueError as error:
                raise BadImage(source, f"data.bands cannot be read from it: {error}") from None
            image, depth = from_samples(samples, pixel_range)
            image = shrunk(image, size)
            return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image, depth
        if is_tiff and (count := unexplained_bands(_reader(source))):
            advice = "choose one or three with data.bands, such as [1, 2, 3]"
            raise BadImage(source, f"it has {count} bands; {advice}")
    try:
        return _decoded(source, size, pixel_range)
    except BadImage as error:
        with suppress(BadImage):
            if "truncated" in error.reason and _lacks_only_its_end(data := _read(source)):
                return _decoded(data + _JPEG_END, size, pixel_range)
        raise


def upright_size(source: Source) -> tuple[int, int]:
    """The width and height of the upright photo, from its header alone."""
    with _refusing(source):
        if _read(source, 4) in _TIFF:
            with tiff_page(_reader(source)) as page:
                size = int(page.imagewidth), int(page.imagelength)
                return size[::-1] if page.tags.valueof("Orientation", 1) > 4 else size
    with _opened(source) as file:
        # To look for a PNG's EXIF, Pillow would decode all of it.
        is_plain = file.format == "PNG" and not re.search(_PNG_TURNS, _read(source))
        turns = not is_plain and _turn(file) in [_TURNS[code] for code in (5, 6, 7, 8)]
        return (file.height, file.width) if turns else file.size


def described(image: Image.Image, depth: Depth) -> tuple[np.ndarray, np.ndarray]:
    """Its pixels, and their FACTS record."""
    pixels = np.array(image)
    lows, highs = pixels.min(axis=0).min(axis=0), pixels.max(axis=0).max(axis=0)
    facts = (image.height, image.width, highs.max(), (highs - lows).max(), *depth)
    return pixels, np.array(facts, FACTS)


def _lacks_only_its_end(data: bytes) -> bool:
    """Some cameras omit a JPEG's end marker. If no pixel depends on what follows, it is whole."""
    if not data.startswith(b"\xff\xd8") or not _has_every_scan(data):
        return False
    data = data.rstrip(b"\xff")  # or the noise would be read as a marker
    plain, noisy = (_decoded(data + tail + _JPEG_END, None, "auto")[0] for tail in (b"", _NOISE))
    return plain == noisy


def _has_every_scan(data: bytes) -> bool:
    """A progressive file cut between two scans would decode, blurred."""
    frame = data.rfind(b"\xff\xc2")
    if frame < max(0, data.rfind(b"\xff\xc0")):
        return True
    finished = 0  # coefficients that have had their last bit
    for scan in re.finditer(rb"\xff\xda\x00[\x08-\x0e]([\x01-\x04])", data[frame:]):
        components = scan[1][0]
        at = frame + scan.end() + 2 * components
        first, last, bits = data[at : at + 3].ljust(3, b"\x01")
        if bits & 0x0F == 0:
            finished += components * (last - first + 1)
    return finished >= 64 * int.from_bytes(data[frame + 9 : frame + 10], "big")


def _decoded(
    source: Source, short_side: int | None, pixel_range: PixelRange
) -> tuple[Image.Image, Depth]:
    with _opened(source) as file:
        target, box = shrunk_size(file.size, short_side), None
        if target != file.size and file.format in ("JPEG", "MPO"):
            # JPEG can skip detail, which is several times faster.
            drafted = file.draft(None, (2 * target[0], 2 * target[1]))
            box = drafted[1] if drafted else None
        with _one_huge_image if file.width * file.height > _HUGE_PIXELS else nullcontext():
            image, depth = eight_bit(file, pixel_range, lambda: _read(source))
            # Plain grey stays so until it is small: a large scan then needs far less memory.
            is_grey = image.mode in ("1", "L") and not image.has_transparency_data
            image = image.convert("L") if is_grey else _as_rgb(image, file.info.get("icc_profile"))
            if box is None:
                image = shrunk(image, short_side)  # not to `target`: loading turns a TIFF upright
            elif target != image.size:
                image = image.resize(target, _BICUBIC, box, reducing_gap=3)
            if (turn := _turn(file)) is not None:
                image = image.transpose(turn)
            # A loaded JPEG outlives its file. Other formats may not, and `convert` copies them.
            is_ready = (file.format, image.mode) == ("JPEG", "RGB")
            return image if is_ready else image.convert("RGB"), depth


def shrunk(image: Image.Image, short_side: int | None) -> Image.Image:
    size = shrunk_size(image.size, short_side)
    return image if size == image.size else image.resize(size, _BICUBIC, reducing_gap=3)


def shrunk_size(size: tuple[int, int], short_side: int | None) -> tuple[int, int]:
    if short_side is None:
        return size
    scale = min(1, short_side / min(size), 65_500 / max(size))  # JPEG holds no longer side
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@contextmanager
def _opened(source: Source) -> Iterator[Image.Image]:
    # Never by name: Pillow would map the file into memory, and scramble a turned grey TIFF.
    with _refusing(source), _reader(source) as file, ExitStack() as stack:
        try:
            image = _open(file)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            # Pillow's limit belongs to the host program. It is lifted only for an image above it.
            stack.enter_context(_one_huge_image)
            stack.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
            Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS
            image = _open(file)
        with image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise TooLarge(source, _TOO_LARGE)
            yield image


@contextmanager
def _refusing(source: Source) -> Iterator[None]:
    """Check the file's size, and turn whatever a decoder raises into a `BadImage`."""
    try:
        if isinstance(source, Path) and source.exists() and not source.is_file():
            raise BadImage(source, "it is not a file")
        size = source.stat().st_size if isinstance(source, Path) else len(source)
        if size > limits.IMAGE_BYTES:
            raise BadImage(source, f"it has over {limits.IMAGE_BYTES:,} bytes, which is the limit")
        if size == 0:
            raise BadImage(source, "the file is empty")
        yield
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise TooLarge(source, _TOO_LARGE) from None
    except UnidentifiedImageError:
        raise BadImage(source, _why_unknown(_read(source, 32))) from None
    except MemoryError:
        # Not a BadImage: what a pack holds must not depend on the machine's memory.
        name = source if isinstance(source, Path) else "an image"
        raise UserError(f"There is too little memory to decode {name}. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        cause = error.strerror if isinstance(error, OSError) else None
        raise BadImage(source, cause or f"it is damaged ({error})") from None


def _reader(source: Source) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def _read(source: Source, size: int = -1) -> bytes:
    with _reader(source) as file:
        return file.read(size)


def _open(file: BinaryIO) -> Image.Image:
    Image.init()
    try:  # AVIF came with Pillow 11.2
        return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        file.seek(0)
        if not (_HEIF.match(file.read(12)) and find_spec("pillow_heif")):
            raise
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(file, formats=["HEIF"])


def _why_unknown(start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "it is only a Git LFS pointer; run `git lfs pull`"
    if not _HEIF.match(start):
        return "it is not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF, JPEG 2000 or PNM image"
    if find_spec("pillow_heif"):
        return "it is a damaged HEIC image"
    return "it is a HEIC image, which needs the extra `heic`: pip install pillow-heif"


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # viewers show a photo whose EXIF is damaged
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    return None


def _as_rgb(image: Image.Image, profile: object) -> Image.Image:
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None and is_transparency(alpha):
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, or damaged, or not for this kind of image."""
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, threads may share a transform.
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
        named = mode == "RGB" and "srgb" in ImageCms.getProfileDescription(source).casefold()
    except (OSError, ImageCms.PyCMSError):
        return None
    # The name proves nothing: Android describes Display P3 as "sRGB Transfer with DCI-P3 Gamut".
    colours = np.array([list(product(range(32, 256, 32), repeat=3))], np.uint8)
    shift = np.asarray(transform.apply(Image.fromarray(colours)), int) - colours if named else 255
    return None if np.abs(shift).max() <= 2 else transform
