"""No pixel changes in silence: deep images, newer formats, and a JPEG without its end."""

import io
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support.made_data import decode, encoded, packed, picture, write_images
from trainer.core.labels import Attribute, LabelSpace
from trainer.images import decode as decoding
from trainer.images.decode import BadImage, read_photo
from trainer.ingest.audit.mirrors import mirror_pair
from trainer.ingest.config import DataParams
from trainer.pipeline.check import pixel_warnings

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


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bit_colour_keeps_its_low_bits(suffix):
    rgb = np.array([[[0, 51, 255], [255, 102, 3]]], np.uint16)
    data = cv2.imencode(suffix, rgb[..., ::-1].copy())[1].tobytes()
    assert read(data, "auto").max() == 0
    assert read(data, [0, 255]).tolist() == rgb.tolist()


def test_a_float_image_with_holes_takes_its_range_from_the_rest():
    data = encoded(Image.fromarray(np.array([[-5, np.nan, np.inf, 0, 20]], np.float32)), "TIFF")
    assert read(data, "image")[0, :, 0].tolist() == [0, 0, 0, 51, 255]


def write_deep(root, low, high, dtype):
    for n in range(4):
        (root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        grey = np.array(picture(n).convert("L"), float)
        grey = low + (grey - grey.min()) / np.ptp(grey) * (high - low)
        Image.fromarray(grey.astype(dtype)).save(root / "ab"[n % 2] / f"{n}.tif")


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 4095, "u2"), (30000, 30200, "u2"), (-1000, 400, "i4"), (-1, 1, "f4")],
)
def test_a_range_that_does_not_fit_is_told_and_the_suggested_one_mends_it(root, low, high, dtype):
    write_deep(root, low, high, dtype)
    assert f"data.pixel_range: [{low}, {high}]" in packed(root).found("pixel_range", "detail")[0]
    mended = packed(root, pixel_range=[low, high], rare_classes={"below": 1})
    assert not mended.audit
    assert (mended.pack.image(0).min(), mended.pack.image(0).max()) == (0, 255)
    again = read_photo(root / mended.pack.names[0], mended.pack.settings)[0]
    assert np.array_equal(again, mended.pack.image(0))


@pytest.mark.parametrize(("high", "dtype"), [(60000, "u2"), (1, "f4")])
def test_deep_images_that_fill_their_type_raise_no_alarm(root, high, dtype):
    write_deep(root, 0, high, dtype)
    assert not packed(root, rare_classes={"below": 1}).audit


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


@pytest.mark.parametrize(
    ("space", "pair"),
    [
        (LabelSpace(("stop", "TurnLeft", "turn_right")), ("TurnLeft", "turn_right")),
        (LabelSpace((), (Attribute("eye", ("LEFT", "RIGHT")),)), ("eye=LEFT", "eye=RIGHT")),
        (LabelSpace(("向右", "向左")), ("向左", "向右")),
        (LabelSpace(("right whale", "leftovers", "copyright", "left luggage")), None),
    ],
)
def test_labels_that_a_flip_swaps_are_found(space, pair):
    assert mirror_pair(space) == pair


@pytest.mark.parametrize(
    ("kept", "flip", "keys"),
    [(8, 0, ["data.pack.size"]), (16, 0.5, ["train.augment.flip"]), (16, 0, [])],
)
def test_train_warns_of_lost_detail_and_of_flipped_labels(root, kept, flip, keys):
    write_images(root, ["left/1.png", "right/1.png"])  # of 12 pixels
    params = SimpleNamespace(
        data=DataParams(pack={"size": kept}),
        model=SimpleNamespace(image_size=[32, 32]),
        train=SimpleNamespace(augment=SimpleNamespace(flip=flip)),
    )
    warnings = list(pixel_warnings(params, packed(root, pack={"size": kept}).pack))
    assert all(key in warning for key, warning in zip(keys, warnings, strict=True))
