"""What crosses between host and device, by the simulated device's own counters."""

import numpy as np
import paddle
import pytest

from trainer.commands.doctor.trial import make_pack
from trainer.core.errors import UserError
from trainer.data.pack import Pack
from trainer.inference.network_model import PackModel
from trainer.models.store import load_network
from trainer.runtime import device
from trainer.runtime.config import AmpParams
from trainer.training.objective import Objective
from trainer.training.step import Stepper

pytestmark = pytest.mark.gpu
MIXED = {"mixup": 0.4, "flip": 0.5}  # two sides for each of three terms: the most targets


@pytest.fixture
def updates(simulated, monkeypatch):
    """The counts of each update."""
    seen, step = [], Stepper.step

    def counting(*args):
        before = simulated.counts()
        result = step(*args)
        seen.append(simulated.since(before))
        return result

    monkeypatch.setattr(Stepper, "step", counting)
    return seen


def assert_clean(updates):
    # 70 images are four updates of two micro-batches, then one of one. Each uploads the next's.
    assert [counts[:3] for counts in updates[1:]] == [(0, 4, 1), (0, 4, 1), (0, 2, 1), (0, 0, 1)]


@pytest.mark.parametrize(
    "amp",
    [{}, {"level": "O1", "loss_scale": 8}, {"level": "O2", "dtype": "bfloat16"}],
    ids=["O0", "O1", "O2"],
)
def test_an_update_downloads_once_and_uploads_twice_a_micro_batch_unblocked(trial, updates, amp):
    trial(amp=amp | {"channels_last": True}, epochs=1, augment=MIXED, clip_norm=0.1).run()
    assert_clean(updates)


def test_the_counts_show_a_tensor_left_on_the_host(trial, updates, monkeypatch):
    build = Objective.__init__

    def forgetful(self, *args):
        build(self, *args)
        self._device_weights = paddle.to_tensor(self.weights, place="cpu")

    monkeypatch.setattr(Objective, "__init__", forgetful)
    trial(epochs=1).run()
    with pytest.raises(AssertionError):
        assert_clean(updates)


def test_the_next_batch_is_sent_after_this_ones_work_and_before_the_wait(
    trial, simulated, monkeypatch
):
    sent, prefetch = [], device.Prefetch.__init__

    def noting(self, arrays):
        sent.append(simulated.counts())
        prefetch(self, arrays)

    monkeypatch.setattr(device.Prefetch, "__init__", noting)
    trial(epochs=1, accum_steps=1).run()
    assert sent[1].kernels > sent[0].kernels
    assert sent[1].downloads == sent[0].downloads


def test_frozen_features_take_amp_large_batches_and_one_wait(
    trial, simulated, tmp_path, monkeypatch
):
    pack = make_pack(tmp_path, train=150)
    run = trial({"freeze": True}, pack=pack, epochs=1, augment={}).run()
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    config, network = load_network(run.folder / "model")
    seen = []
    network.backbone.register_forward_post_hook(
        lambda _, __, out: seen.append((out.shape[0], out.dtype, simulated.counts().downloads))
    )

    def features(**amp):
        model = PackModel(config, network, Pack(pack), 16, 0, AmpParams(**amp))
        return model.cached_features("train")

    half = features(level="O2")
    assert seen == [(size, paddle.float16, seen[0][2]) for size in (64, 64, 64)]
    full = features()
    assert 0 < np.abs(full - half).max() < 0.01 * np.abs(full).max()
    assert np.array_equal(features(level="O2"), half)
    assert len(seen) == 6  # each precision was computed once, and kept apart


def test_a_full_device_gives_the_advice(trial, simulated):
    large = {"args": {"widths": [256]}, "image_size": [128, 128]}  # 1 GB for a micro-batch's maps
    advice = r"Out of memory. train.batch_size: 32 with train.accum_steps: 4"
    with simulated.with_free_memory(2**28), pytest.raises(UserError, match=advice):
        trial(large, batch_size=64).run()


def test_a_device_that_computes_wrongly_is_refused_before_training(trial, simulated):
    device._check_arithmetic.cache_clear()
    run = trial()
    with simulated.faulty(), pytest.raises(UserError, match=r"simulated:0 gives wrong results"):
        run.run()
    assert not list(run.folder.glob("runs/*/train.log"))
