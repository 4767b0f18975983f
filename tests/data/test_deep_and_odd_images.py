"""No pixel changes in silence: deep images, newer formats, and a JPEG without its end."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support.made_data import decode, encoded, packed, picture, write_images
from trainer.data.images import decode as decoding
from trainer.data.images.decode import BadImage, read_photo

PHOTO = picture(0, (96, 64))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def read(data, pixel_range):
    return read_photo(data, {"size": 256, "pixel_range": pixel_range})[0]


@pytest.mark.parametrize(
    ("form", "dtype"),
    [("PNG", "<u2"), ("TIFF", ">u2"), ("TIFF", "<i4"), ("TIFF", "<f4"), ("PPM", "<i4")],
)
def test_a_range_sets_black_and_white_and_clips_the_rest(form, dtype):
    data = encoded(Image.fromarray(np.array([[900, 1000, 1200, 2000, 2175]], dtype)), form)
    assert read(data, [1000, 2000])[0, :, 1].tolist() == [0, 0, 51, 255, 255]
    assert read(data, "image")[0, :, 1].tolist() == [0, 20, 60, 220, 255]


RGB = np.arange(40 * 48 * 3, dtype=np.uint16).reshape(40, 48, 3) % 256


def pnm(values, top):
    head = f"P{6 if values.ndim == 3 else 5} {values.shape[1]} {len(values)} {top}\n"
    return head.encode() + values.astype(">u2").tobytes()


def deep_file(values, suffix):
    if suffix == ".ppm":
        return pnm(values, 65535)
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    return cv2.imencode(suffix, values[..., ::-1].copy(), lossless)[1].tobytes()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm", ".jp2"])
def test_sixteen_bit_colour_keeps_its_low_bits(suffix):
    data = deep_file(RGB + 300, suffix)
    assert np.array_equal(read(data, [300, 555]), RGB)
    assert np.array_equal(read(data, "image"), RGB)
    pixels, facts = read_photo(data, {"size": None})  # as a model that stores no range
    assert np.array_equal(pixels, Image.open(io.BytesIO(data)))
    assert (facts["low"], facts["high"]) == (300, 555)


def twelve_bit_jpeg_2000(values):
    """Only the declared depth changes: samples are stored as offsets from half their range."""
    data = bytearray(deep_file(np.atleast_3d(values + (32768 - 2048)), ".jp2"))
    data = data[data.index(b"\xff\x4f\xff\x51") :]
    for component in range(data[41]):
        data[42 + 3 * component] = 11
    return bytes(data)


@pytest.mark.parametrize("values", [RGB, RGB[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("save", [lambda values: pnm(values, 4095), twelve_bit_jpeg_2000])
def test_a_range_is_in_the_samples_of_a_file_that_declares_twelve_bits(values, save):
    data = save(values + 1000)
    assert (read(data, [1000, 1255]) == np.atleast_3d(values)).all()
    assert np.abs(read(data, "auto") - np.atleast_3d(values + 1000) / 16).max() <= 1


@pytest.mark.parametrize("pixel_range", ["auto", "image", "given"])
@pytest.mark.parametrize(("dtype", "white"), [("<u2", 65535), ("<f4", 1)])
def test_a_white_is_zero_tiff_looks_like_its_plain_copy(dtype, white, pixel_range):
    values = (np.array([[0.125, 0.25, 0.625]]) * white).astype(dtype)
    plain = encoded(Image.fromarray(values), "TIFF")
    inverted = encoded(Image.fromarray(white - values), "TIFF", tiffinfo={262: 0})
    pixel_range = [0, 0.75 * white] if pixel_range == "given" else pixel_range
    assert read(inverted, pixel_range).tolist() == read(plain, pixel_range).tolist()


def test_a_float_image_with_holes_takes_its_range_from_the_rest():
    data = encoded(Image.fromarray(np.array([[-5, np.nan, np.inf, 0, 20]], np.float32)), "TIFF")
    assert read(data, "image")[0, :, 0].tolist() == [0, 0, 0, 51, 255]


def test_a_hot_and_a_dead_pixel_do_not_widen_the_range_that_prepare_is_told():
    values = RGB[..., 0] + 29_000
    values[3, 4:6] = 0, 65535
    facts = read_photo(encoded(Image.fromarray(values)), {"size": 8})[1]
    assert (facts["white"], facts["low"], facts["high"]) == (65535, 29_000, 29_255)


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_turned_sixteen_bit_colour_tiff_comes_out_upright(orientation):
    data = deep_file(RGB * 257, ".tif")
    planar = struct.pack("<HHIH", 284, 3, 1, 1)  # a tag at its default gives its place away
    assert planar in data
    data = data.replace(planar, struct.pack("<HHIH", 274, 3, 1, orientation))
    assert np.array_equal(read(data, [0, 65535]), np.rot90(RGB, 2 if orientation == 3 else -1))


def test_flat_dark_and_tiny_images_are_listed(root):
    write_images(root, ["a/1.png", "b/1.png"])
    Image.new("RGB", (12, 12), "red").save(root / "a/flat.png")
    picture(5).point(lambda level: level // 16).save(root / "a/dark.png")
    picture(6, (40, 3)).save(root / "a/tiny.png")
    result = packed(root)
    for kind in ("flat", "dark", "tiny"):
        assert result.found(f"{kind}_image") == [f"a/{kind}.png"]


@pytest.mark.parametrize("suffix", ["avif", "jp2", "ppm"])
def test_what_pillow_reads_is_packed(root, suffix):
    write_images(root, ["a/1.png", "b/1.png"])
    if f".{suffix}" not in Image.registered_extensions():
        pytest.skip("this Pillow is too old")
    picture(9, (96, 64)).save(root / f"a/0.{suffix}")
    pack = packed(root, pack={"size": 16}).pack
    assert np.abs(pack.image(0).astype(int) - picture(9, (24, 16))).mean() < 8


def test_heic_is_read_upright_with_its_extra_and_names_it_without(monkeypatch):
    heif, file, exif = pytest.importorskip("pillow_heif"), io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    heif.from_bytes("RGB", (64, 96), np.rot90(PHOTO).tobytes()).save(file, exif=exif.tobytes())
    assert np.abs(decode(file.getvalue()).astype(int) - PHOTO).mean() < 8
    monkeypatch.setattr(decoding, "find_spec", lambda name: None)
    with pytest.raises(BadImage, match="needs the extra `heic`"):
        decode(file.getvalue())


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str
)
def test_a_jpeg_without_its_end_marker_is_whole_and_one_without_more_is_not(options):
    data = encoded(PHOTO, "JPEG", quality=90, **options)
    for cut in (1, 2):
        assert np.array_equal(decode(data[:-cut]), decode(data))
    ends = [len(data) - 10, len(data) - 200, len(data) // 2]
    ends += [data.rindex(b"\xff\xd2")] if "restart_marker_rows" in options else []
    ends += [data.rindex(b"\xff\xc4")] if "progressive" in options else []
    for end in ends:
        with pytest.raises(BadImage, match="damaged"):
            decode(data[:end])
