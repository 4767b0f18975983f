"""AMP, NHWC and to_static on an accelerator."""

import numpy as np
import paddle
import pytest
from click.testing import CliRunner
from paddle import nn

from trainer.commands.doctor import checks, doctor, speed
from trainer.core.errors import UserError
from trainer.data.pack import Pack
from trainer.runtime.device import gpus, using
from trainer.runtime.precision import autocast
from trainer.training.setup import start_model

pytestmark = pytest.mark.gpu
# At O1 a bias is added in float32, so the product that is watched has none.
VIT_ARGS = {"width": 16, "depth": 1, "heads": 2, "patch_size": 4, "qkv_bias": False}
VIT = {"type": "vit_tiny", "args": VIT_ARGS}
RESNET = {"type": "resnet18", "args": {}, "image_size": [24, 16]}
MOBILENET = {"type": "mobilenet_v3_small", "args": {"scale": 0.35}, "image_size": [24, 16]}
NO_DROPOUT = {"args": {"widths": [8, 8]}}


@pytest.fixture
def started(trial, tiny_pack):
    """Gives a network as training begins, and its params."""

    def start(model, **train):
        job = trial(model, **train).job()
        return start_model(job, Pack(tiny_pack))[1], job.train

    with using(gpus()[0]):
        yield start


def pixels(size=(12, 8)):
    return np.random.default_rng(0).integers(256, size=(4, *size, 3), dtype=np.uint8)


def outputs_of(network, layers, amp, size=(12, 8)):
    seen = []
    for layer in layers:
        layer.register_forward_post_hook(lambda _, __, outputs: seen.append(outputs))
    with autocast(amp):
        network(paddle.to_tensor(pixels(size)))
    return seen


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_activations_are_16_bit_and_weights_are_not(started, level, dtype):
    network, params = started(VIT, amp={"level": level, "dtype": dtype})
    block = network.backbone.blocks[0]
    product, residual = outputs_of(network, [block.attn.qkv, block], params.amp)
    assert product.dtype == getattr(paddle, dtype)
    assert residual.dtype == (product.dtype if level == "O2" else paddle.float32)
    assert {weights.dtype for weights in network.parameters()} == {paddle.float32}


def test_doctor_fails_when_nothing_is_cast(tiny_pack, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.runtime.precision.uses_amp", lambda _: False)
    (check,) = (check for check in checks.CHECKS if check.name == "O1 float16")
    with pytest.raises(UserError, match="activations were float32, not float16"):
        check.run(tiny_pack, tmp_path)


def test_pixels_are_normalised_in_float32_at_o2(started):
    network, params = started({}, amp={"level": "O2", "dtype": "bfloat16", "channels_last": False})
    seen = []
    network.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numpy()))
    (maps,) = outputs_of(network, [network.backbone.blocks[-1]], params.amp)
    expected = (pixels() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(seen[0], expected.transpose(0, 3, 1, 2), atol=1e-5)
    assert maps.dtype == paddle.bfloat16


@pytest.mark.parametrize(("deterministic", "dtype"), [(True, "float32"), (False, "bfloat16")])
def test_a_repeatable_run_keeps_max_pooling_out_of_bfloat16(started, deterministic, dtype):
    amp = {"level": "O2", "dtype": "bfloat16"}
    network, params = started(RESNET, amp=amp, deterministic=deterministic)
    (pooled,) = outputs_of(network, [network.backbone.maxpool], params.amp, (24, 16))
    assert pooled.dtype == getattr(paddle, dtype)


def test_a_repeatable_depthwise_convolution_stays_in_nchw_and_float32(started):
    network, params = started(MOBILENET, amp={"level": "O2", "channels_last": True})
    depthwise = [c for c in network.sublayers() if isinstance(c, nn.Conv2D) and c._groups > 1]
    outputs = outputs_of(network, depthwise, params.amp, (24, 16))
    assert [maps.shape[1] for maps in outputs] == [layer._groups for layer in depthwise]
    assert {maps.dtype for maps in outputs} == {paddle.float32}


@pytest.mark.parametrize(
    "model",
    [
        {"image_size": [24, 16]},
        RESNET,
        MOBILENET,
        MOBILENET | {"type": "mobilenet_v1"},
        MOBILENET | {"type": "mobilenet_v2"},
    ],
    ids=lambda model: model.get("type", "convnet"),
)
def test_nhwc_gives_the_features_of_nchw_from_the_same_weights(started, model):
    features, weights = {}, {}
    for last in (False, True):
        amp = {"level": "O1", "channels_last": last}
        network, _ = started(model, amp=amp, deterministic=False)
        features[network.layout] = network.features(paddle.to_tensor(pixels((24, 16)))).numpy()
        weights[network.layout] = {name: t.shape for name, t in network.state_dict().items()}
    gap = np.abs(features["NHWC"] - features["NCHW"]).max()
    assert gap < 0.01 * np.abs(features["NCHW"]).max()
    assert weights["NHWC"] == weights["NCHW"]


@pytest.mark.parametrize("train", [{}, {"to_static": True}], ids=["eager", "to_static"])
def test_a_run_in_float16_and_nhwc_follows_one_on_the_cpu(trial, train):
    amp = {"level": "O1", "channels_last": True, "loss_scale": 256}
    mixed, plain = trial(NO_DROPOUT, amp=amp, **train).run(), trial(NO_DROPOUT, device="cpu").run()
    for ours, theirs in zip(mixed.history(), plain.history(), strict=True):
        assert ours["val_loss"] == pytest.approx(theirs["val_loss"], abs=0.02)
        assert ours["train_loss"] != theirs["train_loss"]


@pytest.mark.parametrize(
    "train",
    [
        {"amp": {"level": "O1", "loss_scale": 256}, "to_static": True},
        {"amp": {"level": "O2", "dtype": "bfloat16", "validation": True}},
    ],
    ids=["O1 to_static", "O2"],
)
def test_learned_queries_under_amp_follow_those_on_the_cpu(trial, train):
    model = NO_DROPOUT | {"freeze": True, "features": "queries"}
    mixed, plain = trial(model, **train).run(), trial(model, device="cpu").run()
    for ours, theirs in zip(mixed.history(), plain.history(), strict=True):
        assert ours["val_loss"] == pytest.approx(theirs["val_loss"], abs=0.02)


@pytest.mark.parametrize(
    ("version", "amp", "message"),
    [
        ("3.3.1", {"level": "O2"}, "Choose O1"),
        ("2.6.2", {"level": "O1", "dtype": "bfloat16"}, "would compile bfloat16 as float16"),
    ],
)
def test_to_static_refuses_what_it_would_get_wrong(trial, monkeypatch, version, amp, message):
    monkeypatch.setattr(paddle, "__version__", version)
    with pytest.raises(UserError, match=message):
        trial(to_static=True, amp=amp).run()


@pytest.mark.parametrize(("model", "layouts"), [("convnet", 2), ("vit_tiny", 1)])
def test_doctor_times_each_precision_and_layout_and_names_the_fastest(monkeypatch, model, layouts):
    seconds = iter([4, 3, 3, 3, 1, 3, 3, 3, 3])

    def timeit(step, number):
        if number != speed._TIMED:
            return 0
        step()
        return number * next(seconds)

    monkeypatch.setattr(speed, "timeit", timeit)
    options = ["--speed", "--model", model, "--image-size", "16", "--batch-size", "2"]
    result = CliRunner().invoke(doctor, options, catch_exceptions=False)
    rows = [line.split() for line in result.output.splitlines() if line.endswith("images/s")]
    assert len(rows) == 1 + 4 * layouts
    assert rows[0] == ["float32", "NCHW", "0.5", "images/s"]
    level, last = ("O1", "true") if layouts == 2 else ("O2", "false")
    best = f"level: {level}, train.amp.dtype: bfloat16, train.amp.channels_last: {last}"
    assert best in result.output
