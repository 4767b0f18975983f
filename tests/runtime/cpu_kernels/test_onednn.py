"""Whole backbones on oneDNN, against the same weights in Paddle's own layers."""

from functools import cache

import numpy as np
import paddle
import pytest
from paddle import nn

from tests.support.small_backbones import SMALL_BACKBONES
from trainer.commands.doctor.trial import StopAfter
from trainer.core.errors import Interrupted
from trainer.core.labels import LabelSpace
from trainer.models.config import ModelParams
from trainer.models.model_folder import ModelConfig
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import start_network, weights_of
from trainer.runtime.cpu_kernels import fast_layers, fused, onednn, winograd
from trainer.runtime.cpu_kernels.fast_layers import speed_up

pytestmark = pytest.mark.skipif(not onednn.is_available(), reason="this Paddle has no oneDNN 3")

ARGS = {kind: model["args"] for kind, model in SMALL_BACKBONES.items()} | {
    "convnet": {"widths": [8, 12]},
    "resnet18": {},
    "mobilenet_v1": {"scale": 0.25},
    "mobilenet_v2": {"scale": 0.25},
    "mobilenet_v3_small": {"scale": 0.5},
    "vit_tiny": {"width": 16, "depth": 2, "heads": 2, "patch_size": 4, "qkv_bias": False},
}
FILTERS = winograd.Tiling.filters
IMAGES = np.random.default_rng(0).integers(256, size=(5, 36, 32, 3), dtype=np.uint8)


@pytest.fixture
def bfloat16(monkeypatch):
    """Whether it runs here. With AVX-512 alone, oneDNN emulates the instructions."""
    monkeypatch.setattr(onednn, "_AVX512_BF16", 0x27)
    return onednn.has_bfloat16()


def made(kind, cpu_dtype="float32"):
    """With norms, gains and biases that are not the identity, so that folding them shows."""
    start = find_pretrained(ModelParams(type=kind, args=ARGS[kind], image_size=[36, 32]))
    space, preprocessing = LabelSpace(("a", "b")), Preprocessing(36, 32)
    network = start_network(
        ModelConfig(start.architecture, space, preprocessing, {}, features="layers"), start, 0
    )
    rng = np.random.default_rng(1)
    for tensor in network.backbone.state_dict().values():
        if tensor.ndim == 1:
            tensor.set_value(tensor.numpy() + rng.uniform(-0.2, 0.2, tensor.shape).astype("f4"))
    network.cpu_dtype = cpu_dtype
    return network


def features(network, images=IMAGES):
    with paddle.no_grad():
        return network.features(paddle.to_tensor(images)).numpy()


def trained(network):
    """A training pass's features, gradients and BatchNorm statistics."""
    network.train()
    paddle.seed(0)
    found = network.features(paddle.to_tensor(IMAGES))
    (found**2).mean().backward()
    network.eval()
    grads = [one.grad.numpy() for one in network.backbone.parameters() if one.grad is not None]
    parts = [found.numpy()], grads, weights_of(network.backbone).values()
    return [np.concatenate([array.ravel() for array in arrays]) for arrays in parts]


def gap(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def on_onednn(network):
    layers = network.backbone.sublayers()
    return any(hasattr(layer, "plain") for layer in layers)


@pytest.mark.parametrize("kind", ARGS)
def test_fixed_weights_give_the_plain_features_and_stay_as_they_were(kind):
    network = made(kind)
    expected, weights = features(network), weights_of(network)
    speed_up(network, fixed=True)
    assert on_onednn(network)
    assert gap(features(network), expected) < 1e-5
    assert gap(features(network, IMAGES[3:]), expected[3:]) < 1e-5
    assert np.array_equal(features(network), features(network))
    np.testing.assert_equal(weights_of(network), weights)


@pytest.mark.parametrize(
    "kind",
    [
        *("mobilenetv3_small_050", "efficientnet_b0", "convnext_atto", "mobilenet_v3_small"),
        *("convnet", "resnet18", "vit_tiny", "swin_tiny"),
    ],
)
def test_a_network_trains_as_the_plain_one_and_repeats(kind):
    first, second = made(kind), made(kind)
    speed_up(first), speed_up(second)
    assert on_onednn(first)
    found, expected = trained(first), trained(made(kind))
    # An input at an activation's kink can fall on either side, which moves the gradient.
    for one, other, most in zip(found, expected, (1e-3, 5e-2, 1e-5), strict=True):
        assert gap(one, other) < most
    np.testing.assert_equal(trained(second), found)


@pytest.mark.parametrize("kind", ["lcnet_035", "vit_tiny"])
def test_a_traced_backbone_keeps_the_plain_layers(kind, monkeypatch):
    network = made(kind)
    speed_up(network, fixed=True)
    assert on_onednn(network)
    expected = features(network)
    monkeypatch.setattr(onednn, "primitive", None)
    traced = paddle.jit.to_static(network.features, full_graph=True)
    with paddle.no_grad():
        assert gap(traced(paddle.to_tensor(IMAGES)).numpy(), expected) < 1e-5


def test_kernels_that_disagree_with_paddles_are_not_used(monkeypatch, capsys):
    monkeypatch.setattr(fused, "as_array", lambda tensor: tensor.numpy())  # no norm is folded in
    network = made("convnet")
    expected = features(network)
    speed_up(network, fixed=True)
    assert "differs from Paddle's own layers" in capsys.readouterr().out
    assert not on_onednn(network) and gap(features(network), expected) < 1e-5


def test_a_gpu_keeps_its_layers(monkeypatch):
    monkeypatch.setattr(fast_layers, "on_gpu", lambda: True)
    speed_up(network := made("convnet"), fixed=True)
    assert type(network.backbone.blocks[0][0]) is nn.Conv2D and network.layout == "NCHW"


def test_a_processor_without_bfloat16_says_so_and_trains_in_float32(trial, monkeypatch, capsys):
    monkeypatch.setattr(onednn, "has_bfloat16", lambda: False)
    asked = trial(cpu_dtype="bfloat16", epochs=1).run()
    assert "this processor has no bfloat16 instructions" in capsys.readouterr().out
    assert asked.history() == trial(epochs=1).run().history()


@pytest.mark.parametrize("kind", ["convnet", "vit_tiny"])
def test_bfloat16_rounds_and_otherwise_gives_the_float32_results(kind, bfloat16):
    if not bfloat16:
        pytest.skip("the processor lacks AVX-512")
    fixed, learning, plain = made(kind, "bfloat16"), made(kind, "bfloat16"), made(kind)
    speed_up(fixed, fixed=True), speed_up(learning)
    assert 1e-4 < gap(features(fixed), features(plain)) < 0.05
    found, expected = trained(learning), trained(plain)
    assert 1e-4 < gap(found[1], expected[1]) < 0.2


def test_a_run_on_onednn_resumes_to_the_same_bytes(trial, bfloat16):
    model, dtype = SMALL_BACKBONES["lcnet_035"], "bfloat16" if bfloat16 else "float32"
    whole, broken = (trial(model, cpu_dtype=dtype, epochs=1) for _ in range(2))
    with pytest.raises(Interrupted):
        broken.run(StopAfter(2))
    assert broken.run().outputs() == whole.run().outputs()


@pytest.mark.parametrize("sides", [(1, 1), (2, 2), (3, 4), (7, 7), (5, 12)])
@pytest.mark.parametrize("broken", [False, True])
def test_small_maps_by_tiles_give_the_plain_convolution_or_are_not_used(sides, broken, monkeypatch):
    monkeypatch.setattr(winograd, "_tiling", cache(winograd._tiling.__wrapped__))
    if broken:
        monkeypatch.setattr(winograd.Tiling, "filters", lambda *args: 2 * FILTERS(*args))
    paddle.seed(0)
    layer = nn.Conv2D(128, 24, 3, padding=1, data_format="NHWC")
    layer.bias.set_value(paddle.randn([24]))
    maps, shortcut = paddle.randn([9, *sides, 128]), paddle.randn([9, *sides, 24])
    run = fused.Fused(layer, None, (onednn.SUM, onednn.RELU), (paddle.float32,) * 2)
    with paddle.no_grad():
        found = run(maps, shortcut)
        assert gap(found.numpy(), nn.functional.relu(layer(maps) + shortcut).numpy()) < 1e-5
    assert (winograd._tiling(*sides) is None) == broken
