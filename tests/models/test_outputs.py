"""Features by depth, against the outputs of the backbones' own blocks."""

import numpy as np
import paddle
import pytest

from tests.models.test_backbones import SMALL, build
from trainer.core.errors import UserError
from trainer.core.labels import LabelSpace
from trainer.core.params import parse_section
from trainer.models.backbones.stack import set_channels_last, suits_channels_last
from trainer.models.colours import BandColours
from trainer.models.config import ModelParams
from trainer.models.model_folder import Architecture, ModelConfig
from trainer.models.network import Network
from trainer.models.preprocessing import Preprocessing

SIZE = (64, 96)
# Each with the widths of its depths.
KINDS = [
    ("convnet", {}, [16, 32, 64, 2048]),
    ("resnet18", {}, [64, 128, 256, 512]),
    ("mobilenet_v1", {"scale": 0.25}, [32, 64, 128, 256]),
    ("mobilenet_v2", {"scale": 0.35}, [8, 16, 32, 1280]),
    ("mobilenet_v3_small", {"scale": 0.5}, [8, 16, 24, 288]),
    ("vit_tiny", SMALL | {"depth": 4}, [16] * 8),
    ("dinov2_small", SMALL | {"pool": "mean"}, [16] * 4),
]


def images():
    return paddle.to_tensor(np.random.default_rng(0).normal(size=(2, 3, *SIZE)), "float32")


@pytest.mark.parametrize(("kind", "args", "widths"), KINDS, ids=[k[0] for k in KINDS])
def test_the_last_depth_is_the_plain_output_in_either_layout(kind, args, widths):
    backbone = build(kind, args, size=SIZE)[1].backbone
    depths = backbone.features_by_depth(images())
    assert [depth.shape for depth in depths] == [[2, width] for width in widths]
    assert np.array_equal(depths[-1].numpy(), backbone(images()).numpy())
    if suits_channels_last(backbone, repeatable=False):
        set_channels_last(backbone)
        turned = images().transpose([0, 2, 3, 1])
        found = backbone.features_by_depth(turned)
        for ours, expected in zip(found, depths, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-4 * float(expected.abs().max()))


def test_a_vits_depths_are_its_normed_tokens_after_each_quarter():
    backbone = build("vit_tiny", SMALL | {"depth": 8}, size=SIZE)[1].backbone
    seen = []
    for block in backbone.blocks:
        block.register_forward_post_hook(lambda layer, inputs, output: seen.append(output))
    depths = backbone.features_by_depth(images())
    normed = [backbone.norm(tokens).numpy() for tokens in seen[1::2]]
    expected = [part for tokens in normed for part in (tokens[:, 1:].mean(axis=1), tokens[:, 0])]
    np.testing.assert_allclose([depth.numpy() for depth in depths], expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "args"), [("convnet", {}), ("vit_tiny", SMALL)])
def test_bands_are_an_adaptive_pooling_of_the_rows_and_end_in_the_plain_output(kind, args):
    backbone = build(kind, args, size=SIZE)[1].backbone
    *bands, last = backbone.features_by_band(images())
    assert np.array_equal(last.numpy(), backbone(images()).numpy())
    if kind == "convnet":
        maps = backbone.stage_maps(images())[-1]
    else:
        patches = backbone.norm(backbone.blocks(backbone.embed(images())))[:, 1:]
        maps = patches.transpose([0, 2, 1]).reshape([2, -1, *backbone._grid])
    expected = paddle.nn.functional.adaptive_avg_pool2d(maps, [4, 1])[..., 0]
    np.testing.assert_allclose(paddle.stack(bands[-4:], axis=2), expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "args"), [("convnet", {}), ("vit_tiny", SMALL)])
def test_the_patches_are_what_the_last_bands_average(kind, args):
    backbone = build(kind, args, size=SIZE)[1].backbone
    patches, last = backbone.features_by_patch(images())
    assert np.array_equal(last.numpy(), backbone(images()).numpy())
    rows = backbone._grid[0] if kind == "vit_tiny" else backbone.stage_maps(images())[-1].shape[2]
    top = patches[:, : patches.shape[1] // rows * -(-rows // 4)].mean(axis=1)
    np.testing.assert_allclose(top, backbone.features_by_band(images())[-5], atol=1e-5)


@pytest.mark.parametrize(("kind", "args"), [("convnet", {}), ("vit_tiny", SMALL)])
def test_the_depths_can_be_traced(kind, args):
    backbone = build(kind, args, size=SIZE)[1].backbone
    shape = [paddle.static.InputSpec([None, 3, *SIZE])]

    def depths(pixels):
        return backbone.features_by_depth(pixels)

    traced = paddle.jit.to_static(depths, shape, full_graph=True)
    for ours, expected in zip(traced(images()), backbone.features_by_depth(images()), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * float(expected.abs().max()))


def test_a_bands_histogram_follows_the_colour_in_its_own_middle():
    grey = np.full((3, 56, 16, 3), 128, np.uint8)
    grey[1, :14, 4:12], grey[2, :, :4] = (200, 30, 30), (200, 30, 30)
    plain, hat, wall = BandColours(56, 16)(paddle.to_tensor(grey)).numpy().reshape(3, 4, -1)
    assert np.square(hat).sum(axis=1) == pytest.approx([1] * 4, abs=1e-5)
    assert (hat * plain).sum(axis=1) == pytest.approx([0, 1, 1, 1], abs=0.01)
    np.testing.assert_allclose(wall, plain, atol=1e-6)


def test_a_backbone_without_depths_is_told_which_method_it_lacks():
    flatten, space = Architecture("paddle.nn:Flatten", {}), LabelSpace(("a", "b"))
    with pytest.raises(UserError, match=r"features_by_depth\(images\)"):
        Network(ModelConfig(flatten, space, Preprocessing(4, 4), {}, features="layers"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"features": "queries"}, "model.features: queries .* needs model.freeze: true"),
        ({"features": "auto", "freeze": 1}, "model.features: auto .* needs model.freeze: true"),
        ({"letterbox": True, "center_crop": 0.9}, "model.letterbox: .*center_crop"),
    ],
)
def test_params_that_exclude_each_other_are_refused(model, message):
    with pytest.raises(UserError, match=message):
        parse_section({"model": model}, "model", ModelParams)
