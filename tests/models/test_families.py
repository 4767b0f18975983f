"""What every family must do, and what is particular to one. Parity is in test_backbones.py."""

import numpy as np
import paddle
import pytest
from click.testing import CliRunner

from tests.models.test_backbones import build
from tests.support.small_backbones import SMALL_BACKBONES
from trainer.commands.doctor.trial import StopAfter, make_pack
from trainer.commands.export import export
from trainer.core.errors import Interrupted, UserError
from trainer.core.params import parse_section
from trainer.models.backbones.stack import layers_by_depth, set_channels_last, suits_channels_last
from trainer.models.config import ModelParams
from trainer.models.store import weights_of
from trainer.training.config import OptimizerParams
from trainer.training.optimizer import group_parameters

each_family = pytest.mark.parametrize("kind", SMALL_BACKBONES)


def small(kind):
    model = SMALL_BACKBONES[kind]
    return build(kind, model["args"], size=model["image_size"])[1]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return make_pack(tmp_path_factory.mktemp("few"), train=16, val=6, test=6)


@pytest.mark.slow
@each_family
def test_it_trains_past_its_frozen_blocks_resumes_and_exports(kind, trial, few, tmp_path):
    model = SMALL_BACKBONES[kind] | {"freeze": 1, "features": "layers"}
    train = {"epochs": 2, "accum_steps": 1, "ema": None, "optimizer": {"layer_decay": 0.8}}
    whole, resumed = trial(model, pack=few, **train).run(), trial(model, pack=few, **train)
    with pytest.raises(Interrupted):
        resumed.run(StopAfter(2))
    assert resumed.run().outputs() == whole.outputs()

    before, after = weights_of(small(kind).backbone), whole.weights()
    moved = {name for name in before if not np.array_equal(before[name], after[f"backbone.{name}"])}
    assert moved == {name for name in before if not name.startswith(("stem", "embed", "blocks.0."))}

    # The command runs what it wrote, and refuses it unless it agrees with the model.
    pytest.importorskip("paddle2onnx")
    options = [str(whole.folder / "model"), "--format", "onnx", "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(export, options, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "out" / "model.onnx").is_file()


@each_family
def test_its_last_depth_is_its_output_in_either_layout(kind):
    backbone = small(kind).backbone
    images = paddle.to_tensor(np.random.default_rng(0).normal(size=(2, 3, 36, 32)), "float32")
    depths = backbone.features_by_depth(images)
    assert len(depths) > 1 and np.array_equal(depths[-1].numpy(), backbone(images).numpy())
    assert suits_channels_last(backbone, False) == (not kind.startswith(("swin", "dinov2")))
    if suits_channels_last(backbone, False):
        set_channels_last(backbone)
        turned = images.transpose([0, 2, 3, 1])
        found = backbone.features_by_depth(turned)
        for ours, expected in zip(found, depths, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-4 * float(expected.abs().max()))


@each_family
def test_its_blocks_are_counted_in_the_order_of_the_forward_pass(kind):
    backbone = small(kind).backbone
    depths = layers_by_depth(backbone, "model.freeze")
    counted = [id(p) for layers in depths for layer in layers for p in layer.parameters()]
    counted = list(dict.fromkeys(counted))
    assert counted == [id(p) for p in backbone.parameters()][: len(counted)]


@pytest.mark.parametrize(
    ("kind", "part"), [("swin_tiny", "offset_bias"), ("dinov2_registers_small", "registers")]
)
def test_learnt_tokens_and_position_biases_take_no_weight_decay(kind, part):
    groups = group_parameters(small(kind), OptimizerParams())
    assert {key[1] for key, names in groups.items() for n in names if n.endswith(part)} == {False}


@pytest.mark.parametrize("grid", [(3, 2), (3, 8), (8, 12)])
def test_a_swin_cell_attends_to_its_shifted_window_by_their_true_offsets(grid):
    """The peers differ on grids smaller than a window, so this works it out cell by cell."""
    args = {"width": 4, "depths": [2], "heads": [1], "window": 4, "patch_size": 1}
    attention = build("swin_tiny", args, size=grid)[1].backbone.blocks[1].block.attn
    rng = np.random.default_rng(0)
    table, maps = (
        rng.normal(size=(7, 7)),
        paddle.to_tensor(rng.normal(size=(1, *grid, 4)), "float32"),
    )
    attention.offset_bias.set_value(table.astype(np.float32).ravel())
    query, key, value = np.split(attention.qkv(maps).numpy()[0], 3, axis=-1)

    def window(cell):
        return [(i + 2) // 4 if side > 4 else 0 for i, side in zip(cell, grid, strict=True)]

    mixed = np.zeros((*grid, 4), np.float32)
    for cell in np.ndindex(grid):
        others = [other for other in np.ndindex(grid) if window(other) == window(cell)]
        biases = [table[cell[0] - row + 3, cell[1] - column + 3] for row, column in others]
        weights = np.exp(np.array([query[cell] @ key[other] / 2 for other in others]) + biases)
        mixed[cell] = weights / weights.sum() @ [value[other] for other in others]
    expected = attention.proj(paddle.to_tensor(mixed))
    np.testing.assert_allclose(attention(maps)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "args", "message"),
    [
        ("convnext_tiny", {"depths": [1, 1]}, "model.args.depths: 4 widths"),
        ("convnext_tiny", {"widths": [8, 0, 8, 8]}, "model.args.widths.1"),
        ("swin_tiny", {"heads": [3, 6, 5, 24]}, "5 heads do not divide a width of 384"),
        ("swin_tiny", {"heads": [3]}, "model.args.heads: 4 depths"),
        ("lcnet_100", {"drop_path": 0.1}, "model.args.drop_path: no such key"),
        ("efficientnet_b0", {"scale": 0.0}, "model.args.scale"),
    ],
)
def test_args_that_cannot_be_built_are_refused(kind, args, message):
    with pytest.raises(UserError, match=message):
        parse_section({"model": {"type": kind, "args": args}}, "model", ModelParams)


def test_an_input_too_small_for_convnext_is_refused():
    with pytest.raises(UserError, match="needs 32 pixels a side"):
        build("convnext_atto", {}, size=(28, 64))
