import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.support.made_data import decode, encoded, packed, picture
from trainer.data.images.decode import BadImage
from trainer.data.pack import as_packed

UPRIGHT = np.array(picture(0, (96, 64)))
# What a camera stores for each EXIF orientation, from the standard's table.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.transpose(1, 0, 2),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(UPRIGHT, -1),
}


def distance(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, int) - np.asarray(b, int)).mean()


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_each_orientation_comes_out_upright(tmp_path, form, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).save(tmp_path / "a", form, exif=exif)
    assert distance(decode(tmp_path / "a"), UPRIGHT) < 5
    small = decode(tmp_path / "a", 16)
    assert distance(small, Image.fromarray(UPRIGHT).resize((24, 16))) < 5


@pytest.mark.parametrize(
    ("mode", "form"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "GIF"), ("P", "BMP"), ("1", "PNG")],
)
def test_other_colour_modes_become_rgb(mode, form):
    image = Image.fromarray(UPRIGHT).convert(mode)
    assert distance(decode(encoded(image, form)), image.convert("RGB")) < 3


@pytest.mark.parametrize(("form", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(form, dtype):
    image = Image.fromarray(np.array([[0, 257 * 100, 65535]], dtype))
    assert decode(encoded(image, form)).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


def test_float_grey_runs_from_zero_to_one():
    image = Image.fromarray(np.array([[0, 0.2, 1]], np.float32))
    assert decode(encoded(image, "TIFF"))[0, :, 0].tolist() == [0, 51, 255]


def test_what_is_transparent_is_white():
    rgba = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 51]]], np.uint8))
    for image, form in ((rgba, "PNG"), (rgba, "TIFF"), (rgba.convert("LA"), "PNG")):
        assert decode(encoded(image, form))[0, :, 0].tolist() == [255, 0, 204]
    palette = Image.new("P", (1, 1), 0)
    assert decode(encoded(palette, "GIF", transparency=0)).tolist() == [[[255] * 3]]


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def with_primaries(primaries):
    """The sRGB profile, still described as such, with other XYZ colours for red, green and blue."""
    profile = bytearray(SRGB)
    for tag, colour in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * part) for part in colour))
    return bytes(profile)


def test_a_display_p3_profile_is_applied_though_its_description_says_srgb():
    p3 = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
    data = encoded(Image.new("RGB", (1, 1), (234, 51, 35)), icc_profile=with_primaries(p3))
    assert distance(decode(data), [[[255, 0, 0]]]) < 2  # sRGB's red is (0.917, 0.2, 0.139) in P3


def test_an_srgb_profile_with_rounded_numbers_changes_no_pixel():
    rounded = [(0.436, 0.222, 0.014), (0.385, 0.717, 0.097), (0.143, 0.061, 0.714)]
    data = encoded(Image.fromarray(UPRIGHT), icc_profile=with_primaries(rounded))
    assert np.array_equal(decode(data), UPRIGHT)


def claimed_size(side):
    data = encoded(picture(0))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


DAMAGED = {
    "empty": b"",
    "not a JPEG": b"<html>Not found</html>",
    "damaged": encoded(Image.fromarray(UPRIGHT), "JPEG")[:-400],
    "over 250,000,000 pixels": claimed_size(16_000),
    "which is the limit": claimed_size(100_000),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_bad_image_is_refused_with_its_cause(cause):
    with pytest.raises(BadImage, match=cause):
        decode(DAMAGED[cause])


@pytest.mark.parametrize("form", ["raw", "jpeg"])
def test_predict_gets_exactly_the_packs_pixels(tmp_path, form):
    root = tmp_path / "data"
    for seed, (name, size) in enumerate({"a/1.jpg": (300, 200), "b/1.png": (9, 40)}.items()):
        (root / name).parent.mkdir(parents=True)
        picture(seed, size).save(root / name)
    pack = packed(root, pack={"size": 20, "format": form}).pack
    assert [pack.image(row).shape for row in range(2)] == [(20, 30, 3), (40, 9, 3)]
    for row, name in enumerate(pack.names):
        pixels = decode(root / name, pack.settings["size"])
        assert np.array_equal(as_packed(pixels, pack.settings), pack.image(row))
    assert distance(pack.image(0), picture(0, (30, 20))) < 12


def test_pillows_size_limit_stays_the_hosts_and_does_not_hold_back_a_photo(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    pixels = np.arange(30 * 20 * 3, dtype=np.uint8).reshape(30, 20, 3)
    for kind in ("PNG", "TIFF"):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, kind)
        assert np.array_equal(decode(file.getvalue()), pixels)
        assert Image.MAX_IMAGE_PIXELS == 100
