"""Each family from timm and transformers, under mixed precision on an accelerator."""

import numpy as np
import paddle
import pytest

from tests.support.small_backbones import SMALL_BACKBONES
from trainer.commands.doctor.trial import make_pack
from trainer.models.store import load_network
from trainer.runtime.config import AmpParams
from trainer.runtime.device import gpus, using
from trainer.runtime.precision import autocast

pytestmark = pytest.mark.gpu
PIXELS = np.random.default_rng(0).integers(256, size=(4, 36, 32, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return make_pack(tmp_path_factory.mktemp("few"), train=16, val=6, test=6)


@pytest.mark.parametrize(("level", "dtype"), [("O1", "float16"), ("O2", "bfloat16")])
@pytest.mark.parametrize("kind", SMALL_BACKBONES)
def test_it_trains_in_16_bits_and_gives_nearly_the_features_of_float32(
    trial, few, kind, level, dtype
):
    amp = {"level": level, "dtype": dtype, "loss_scale": 4, "channels_last": level == "O1"}
    model = SMALL_BACKBONES[kind] | {"features": "layers"}
    run = trial(model, pack=few, epochs=1, accum_steps=1, amp=amp, deterministic=False).run()
    assert np.isfinite(run.history()[0]["train_loss"])
    assert np.abs(run.weights()["head.bias"]).min() > 0  # so not every update overflowed
    with using(gpus()[0]), paddle.no_grad():
        network = load_network(run.folder / "model")[1]
        plain, seen = network.features(paddle.to_tensor(PIXELS)).numpy(), set()
        for layer in network.backbone.blocks.sublayers():
            layer.register_forward_post_hook(lambda _, __, outputs: seen.add(outputs.dtype))
        with autocast(AmpParams(level=level, dtype=dtype)):
            mixed = network.features(paddle.to_tensor(PIXELS)).numpy()
    assert getattr(paddle, dtype) in seen
    assert 0 < np.abs(mixed - plain).max() < 0.05 * np.abs(plain).max()
