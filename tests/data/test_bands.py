"""TIFFs with more bands than colours, and infrared that calls itself alpha."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from trainer.data.images.decode import BadImage, read_photo, upright_size

BANDS = np.random.default_rng(0).integers(1, 200, (12, 10, 13), dtype=np.uint8)


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(
        file, samples, **{"photometric": "minisblack", "planarconfig": "contig"} | options
    )
    return file.getvalue()


def saved(samples, kind):
    file = io.BytesIO()
    Image.fromarray(samples).save(file, kind)
    return file.getvalue()


def read(data, **settings):
    return read_photo(data, {"size": None} | settings)[0]


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
def test_an_alpha_that_is_nowhere_opaque_leaves_the_colours_alone(kind):
    assert np.array_equal(read(saved(BANDS[..., :4], kind)), BANDS[..., :3])


def test_a_faint_drawing_on_nothing_is_still_laid_over_white():
    ink = np.zeros((12, 10, 4), np.uint8)
    ink[5, :, 3] = 200
    assert read(saved(ink, "PNG"))[[0, 5], 0, 0].tolist() == [255, 55]


@pytest.mark.parametrize(
    "data",
    [tiff(BANDS), tiff(BANDS[..., :3]), tiff(BANDS[..., :4], photometric="rgb", extrasamples=[0])],
    ids=["thirteen", "three-grey", "rgb-and-unspecified"],
)
def test_bands_that_are_no_colours_need_a_choice(data):
    with pytest.raises(BadImage, match=r"bands; choose one or three with data\.bands"):
        read(data)


@pytest.mark.parametrize(
    "data", [tiff(BANDS), tiff(BANDS.transpose(2, 0, 1), planarconfig="separate")], ids="ab"
)
def test_the_chosen_bands_become_red_green_and_blue_or_grey(data):
    assert np.array_equal(read(data, bands=[4, 3, 2]), BANDS[..., [3, 2, 1]])
    assert np.array_equal(read(data, bands=[13]), BANDS[..., [12, 12, 12]])
    with pytest.raises(BadImage, match="no band 14, only 13"):
        read(data, bands=[14])


def test_deep_bands_follow_the_pixel_range_and_shrink():
    data, chosen = (
        tiff(BANDS.astype(np.uint16) * 10),
        {"bands": [1, 2, 3], "pixel_range": [0, 2550]},
    )
    assert np.array_equal(read(data, **chosen), BANDS[..., :3])
    assert read(data, size=5, **chosen).shape == (6, 5, 3)


@pytest.mark.parametrize("settings", [{}, {"bands": [1]}])
def test_a_turned_grey_tiff_comes_out_upright_from_its_path(tmp_path, settings):
    file = tmp_path / "turned.tif"
    Image.fromarray(BANDS[..., 0]).save(file, tiffinfo={274: 6})
    assert np.array_equal(read(file, **settings), np.rot90(BANDS[..., [0, 0, 0]], -1))
    assert upright_size(file) == (12, 10)
