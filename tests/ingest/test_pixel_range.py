"""`pixel_range: auto` is fitted on train's images of over 8 bits."""

import numpy as np
import pytest
from PIL import Image

from tests.support.made_data import packed, picture, write_images
from trainer.core.errors import UserError
from trainer.data.images.decode import read_photo

NAMES = [f"{'ab'[n % 2]}/{n}.tif" for n in range(20)]


def write_deep(root, names, low, high, dtype=np.uint16, first_seed=0, hot=None):
    for seed, name in enumerate(names, first_seed):
        grey = np.array(picture(seed, (32, 32)).convert("L"), float)
        values = (low + (high - low) * (grey - grey.min()) / np.ptp(grey)).astype(dtype)
        if hot:
            values[3, 3] = hot
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(root / name)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("low", "high", "dtype", "hot"),
    [
        (29000, 29200, np.uint16, None),
        (29000, 29200, np.uint16, 65535),
        (0, 1023, np.uint16, None),
        (-0.02, 0.03, np.float32, None),
    ],
)
def test_deep_images_get_full_contrast_and_predict_scales_alike(root, low, high, dtype, hot):
    write_deep(root, NAMES, low, high, dtype, hot=hot)
    result = packed(root)
    pack = result.pack
    assert [result.metrics[key] for key in ("train", "val", "test", "duplicates")] == [14, 2, 4, 0]
    for row, name in enumerate(pack.names):
        assert np.ptp(np.percentile(pack.image(row), [0.2, 99.8])) > 200
        assert np.array_equal(read_photo(root / name, pack.settings)[0], pack.image(row))


def test_only_train_decides_the_range(root):
    write_deep(root / "train", NAMES, 1024, 1280)
    write_deep(root / "val", NAMES[:4], 5000, 65000, first_seed=50)
    result = packed(root)
    assert (result.pack.settings["pixel_range"], result.metrics["duplicates"]) == ([1024, 1280], 0)
    assert len(result.found("flat_image")) == 4


def test_one_saturated_image_does_not_flatten_the_others(root):
    write_deep(root / "train", NAMES, 1024, 2048)
    write_deep(root / "train", ["a/flash.tif"], 0, 65535, first_seed=40)
    write_deep(root / "val", NAMES[:4], 1024, 2048, first_seed=50)
    assert packed(root).pack.settings["pixel_range"] == [0, 2048]


def test_images_that_share_no_scale_stop_until_a_range_is_chosen(root):
    write_deep(root, NAMES[:10], 0, 1, np.float32)
    write_deep(root, NAMES[10:], 0, 60000, first_seed=10)
    with pytest.raises(UserError, match=r"data\.pixel_range: .*image"):
        packed(root)
    assert packed(root, pixel_range="image").pack.settings["pixel_range"] == "image"


def test_eight_bit_images_store_no_range(root):
    write_images(root, ["a/1.png", "b/1.png"])
    assert "pixel_range" not in packed(root).pack.settings
