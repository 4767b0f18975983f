"""The steps of export.json, taken by a stranger and by the --any-size graph."""

import io
import math

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support.made_data import encoded
from trainer.inference.load import onnx_session
from trainer.inference.model import packed_pixels
from trainer.models.preprocessing import Preprocessing
from trainer.serving.export_json import input_steps

each_view = pytest.mark.parametrize(
    "transform",
    [
        Preprocessing(32, 24),
        Preprocessing(14, 14),
        Preprocessing(21, 30, 0.875),
        Preprocessing(16, 25, letterbox=True),
        Preprocessing(56, 28, interpolation="bicubic"),
        Preprocessing(16, 25, letterbox=True, interpolation="bicubic"),
    ],
    ids=["stretched", "small", "cropped", "letterbox", "bicubic", "bicubic letterbox"],
)


def photos(count):
    """Noise, which shows any slip. From one pixel to sixteen times the pack's side."""
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(8), np.log(640), (count, 2))).astype(int).tolist()
    for height, width in [(1, 1), (2, 90), (28, 28), (40, 40), (481, 643), (372, 10), *sizes]:
        yield rng.integers(256, size=(height, width, 3), dtype=np.uint8)


def follow(steps, file):
    """By each step's rule and numbers, with no code of Oarlock's."""
    decode, shrink, *rest = steps
    assert (decode["step"], shrink["step"]) == ("decode", "shrink")
    image, box = Image.open(io.BytesIO(file)), None
    w, h = image.size
    scale = min(1, shrink["short_side"] / min(w, h), shrink["longest_side"] / max(w, h))
    size = max(1, round(w * scale)), max(1, round(h * scale))
    if size != image.size and image.format == "JPEG":
        _, box = image.draft(None, tuple(side * shrink["jpeg_draft"] for side in size))
    if image.mode == "RGBA":
        alpha = np.array(image.getchannel("A"))
        ignored = (alpha == 255).mean() < 0.01 and (alpha == 0).mean() <= 0.5
        colours, white = image.convert("RGB"), Image.new("RGB", (w, h), "white")
        image = colours if ignored else Image.composite(colours, white, image)
    if size != image.size:
        image = image.resize(size, Image.Resampling[shrink["method"]], box, shrink["reducing_gap"])
    pixels = np.array(ImageOps.exif_transpose(image))
    for step in rest:
        pixels = take(step, pixels, *pixels.shape[:2])
    return pixels


def take(step, pixels, h, w):
    if step["step"] == "recompress":
        quality = [cv2.IMWRITE_JPEG_QUALITY, step["quality"]]
        data = cv2.imencode(".jpg", pixels[..., ::-1], quality)[1]
        return cv2.imdecode(data, cv2.IMREAD_COLOR)[..., ::-1]
    rows, columns = height, width = step["height"], step["width"]
    if step["step"] == "crop":
        scale = step["share"] * min(h / height, w / width)
        rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
        return pixels[(h - rows) // 2 :, (w - columns) // 2 :][:rows, :columns]
    if step["step"] == "pad":
        padded = np.full((height, width, 3), step["value"], np.uint8)
        padded[(height - h) // 2 :, (width - w) // 2 :][:h, :w] = pixels
        return padded
    if step["keep_shape"]:
        rows = min(max(math.floor(h * width / w + 0.5), 1), height)
        columns = min(max(math.floor(w * height / h + 0.5), 1), width)
    if step["library"] == "Pillow":
        method = Image.Resampling[step["method"]]
        return np.array(
            Image.fromarray(pixels).resize((columns, h), method).resize((columns, rows), method)
        )
    method = step["method_beyond_twofold" if h > 2 * rows or w > 2 * columns else "method"]
    return cv2.resize(pixels, (columns, rows), interpolation=getattr(cv2, method))


@each_view
@pytest.mark.parametrize("kind", ["raw", "jpeg"])
def test_the_stated_steps_give_the_very_pixels_that_the_model_is_given(transform, kind):
    pack, exif = {"size": 40, "format": kind, "quality": 80}, Image.Exif()
    steps = list(input_steps(pack, transform, False))
    assert not any(step["in_graph"] for step in steps)
    for number, pixels in enumerate(photos(11)):
        exif[0x0112] = 1 + number % 8
        clear = Image.fromarray(np.dstack([pixels, pixels[..., 0]]))
        jpeg = encoded(Image.fromarray(pixels), "JPEG", exif=exif)
        for file in (jpeg, encoded(clear, compress_level=0)):
            assert np.array_equal(follow(steps, file), transform(packed_pixels(pack, file))), (
                pixels.shape
            )


@each_view
def test_the_graph_resizes_as_pillow_and_opencv_do(transform):
    pytest.importorskip("onnx")
    from trainer.serving.any_size import resizer

    pack = {"size": 40, "format": "raw"}
    session, errors = onnx_session(resizer(pack, transform).SerializeToString()), []
    for pixels in photos(40):
        pair = np.stack([pixels, 255 - pixels])
        wanted = [transform(packed_pixels(pack, one)) for one in pair]
        errors.append(np.abs(session.run(None, {"images": pair})[0].astype(int) - wanted))
        is_tall = len(pixels) > 2 * pixels.shape[1] > 80  # Pillow's versions differ on these
        assert errors[-1].mean() < 0.5 if is_tall else errors[-1].max() <= 2, pixels.shape
    assert np.mean(errors) < 0.05
    steps = input_steps(pack, transform, True)
    assert [step["step"] for step in steps if not step["in_graph"]] == ["decode"]
