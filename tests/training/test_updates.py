"""One update at a time: accumulation, clipping, EMA and the loss scaler."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import paddle
import pytest

from trainer.commands.doctor.trial import StopAfter
from trainer.core.errors import Interrupted, UserError
from trainer.runtime import precision
from trainer.runtime.device import out_of_memory_advice, select_device
from trainer.training.step import Stepper

PLAIN_MODEL = {"args": {"widths": [8, 8], "batch_norm": False}}
SGD = {"optimizer": {"type": "SGD"}, "schedule": {"type": "constant"}, "lr": 0.1, "epochs": 1}


@pytest.fixture
def steps(monkeypatch):
    """Records the state before and after each update."""
    seen, step = [], Stepper.step

    def recording(self, update, *args):
        before = self._state.snapshot().tensors
        result = step(self, update, *args)
        after = self._state.snapshot().tensors
        seen.append(SimpleNamespace(before=before, after=after, result=result, update=update))
        return result

    monkeypatch.setattr(Stepper, "step", recording)
    return seen


@pytest.fixture
def real_scaler(monkeypatch):
    """Paddle's scaler switches itself off on a CPU, though its kernels exist there.

    The scales here suit float32's range, so the run keeps to the CPU even beside a GPU.
    """
    monkeypatch.setattr("trainer.runtime.device.gpu_count", lambda: 0)
    init, scale = precision.LossScaler.__init__, precision.LossScaler.scale
    gpu = SimpleNamespace(_expected_place=SimpleNamespace(is_gpu_place=lambda: True))

    def forced(self, params):
        with monkeypatch.context() as patch:
            patch.setattr("paddle.amp.grad_scaler._dygraph_tracer", lambda: gpu)
            patch.setattr(precision, "on_gpu", lambda: True)
            init(self, params)

    def scale_as_after_autocast(self, loss):
        monkeypatch.setattr(paddle.amp.grad_scaler.amp_global_state(), "amp_dtype", "float16")
        return scale(self, loss * 1000)  # at 2**127, this overflows even float32

    monkeypatch.setattr(precision.LossScaler, "__init__", forced)
    monkeypatch.setattr(precision.LossScaler, "scale", scale_as_after_autocast)
    return {"level": "O1", "dtype": "float16", "loss_scale": 2.0**122}


def same(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def moved(step):
    before, after = step.before["model"], step.after["model"]
    return np.sqrt(sum(((after[key] - before[key]) ** 2).sum() for key in before))


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
def test_accumulated_updates_equal_one_large_batch(trial, optimizer):
    # 70 images in windows of 27 end with 16, in passes with unequal numbers of known cells.
    common = {"optimizer": {"type": optimizer}, "epochs": 2, "lr": 0.003}
    whole = trial(PLAIN_MODEL, batch_size=27, accum_steps=1, **common).run()
    parts = trial(PLAIN_MODEL, batch_size=3, accum_steps=9, **common).run()
    for name, weights in whole.weights().items():
        np.testing.assert_allclose(parts.weights()[name], weights, atol=1e-5)
    for ours, theirs in zip(parts.history(), whole.history(), strict=True):
        assert ours["train_loss"] == pytest.approx(theirs["train_loss"], abs=1e-5)


def test_the_last_passes_of_an_epoch_are_trained_on(trial, steps):
    trial(epochs=1, batch_size=8, accum_steps=4).run()
    assert [sum(len(b.labels) for b in s.update.batches) for s in steps] == [32, 32, 6]


def test_clipping_limits_the_norm_over_all_groups_together(trial, steps):
    trial(PLAIN_MODEL, clip_norm=0.01, **SGD).run()
    assert all(step.result.gradient_norm > 0.01 for step in steps)
    assert [moved(step) for step in steps] == pytest.approx([0.1 * 0.01] * 5, rel=1e-3)


def test_a_clip_norm_of_zero_means_no_clipping(trial, steps):
    trial(PLAIN_MODEL, clip_norm=0, **SGD).run()
    expected = [0.1 * step.result.gradient_norm for step in steps]
    assert [moved(step) for step in steps] == pytest.approx(expected, rel=1e-3)
    assert min(expected) > 0


def test_ema_follows_the_formula_for_weights_and_batch_norm_statistics(trial, steps):
    trial(ema=0.3, epochs=1).run()
    assert any("_mean" in name for name in steps[0].after["ema"])
    for decay, step in zip([1 / 10, 2 / 11, 3 / 12, 0.3, 0.3], steps, strict=True):
        for name, weights in step.after["model"].items():
            expected = decay * step.before["ema"][name] + (1 - decay) * weights
            np.testing.assert_allclose(step.after["ema"][name], expected, atol=1e-6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_an_overflow_skips_the_update_lowers_the_scale_and_is_counted(
    trial, steps, request, device
):
    # In real float16 this scale overflows at first, and again as the gradients grow.
    float16 = {"level": "O1", "dtype": "float16", "loss_scale": 2.0**19}
    amp = float16 if device == "gpu" else request.getfixturevalue("real_scaler")
    run = trial(PLAIN_MODEL, amp=amp).run()
    skipped = [step for step in steps if step.result.skipped]
    assert 0 < len(skipped) == run.metrics()["skipped_updates"] < len(steps)
    assert any(step.before.get("optimizer") for step in skipped)  # not only the first updates
    assert not steps[0].after["optimizer"]["group0_moment1_0"].any()
    for step, following in pairwise(steps):
        for kind in ("model", "ema", "optimizer"):
            if kind in step.before:
                assert same(step.before[kind], step.after[kind]) == step.result.skipped
        assert following.result.loss_scale == step.result.loss_scale / (1 + step.result.skipped)


def test_the_scaler_survives_a_resume(trial, real_scaler):
    whole, broken = trial(amp=real_scaler).run(), trial(amp=real_scaler)
    for looks in (2, 3, 12):
        with pytest.raises(Interrupted):
            broken.run(StopAfter(looks))
    assert broken.run().outputs() == whole.outputs()
    assert whole.metrics()["skipped_updates"] > 0


def test_a_fixed_scale_that_always_overflows_stops_the_run(trial, steps, real_scaler):
    amp = real_scaler | {"dynamic_scale": False, "loss_scale": 2.0**127}
    with pytest.raises(UserError, match="100 updates in a row overflowed"):
        trial(amp=amp, batch_size=2, accum_steps=1).run()
    assert {step.result.loss_scale for step in steps} == {2.0**127}


@pytest.mark.parametrize("scaled", [False, True])
def test_an_update_reads_from_the_device_once(trial, monkeypatch, request, scaled):
    amp = request.getfixturevalue("real_scaler") | {"loss_scale": 8} if scaled else {}
    reads, per_update, step = [], [], Stepper.step
    for name in ("numpy", "item", "__bool__", "__float__", "tolist"):
        method = getattr(paddle.Tensor, name)
        monkeypatch.setattr(
            paddle.Tensor, name, lambda *a, m=method, **k: reads.append(m) or m(*a, **k)
        )

    def counting(*args):
        reads.clear()
        result = step(*args)
        per_update.append(len(reads))
        return result

    monkeypatch.setattr(Stepper, "step", counting)
    trial(amp=amp, epochs=1, runtime={"log_every": 1}).run()
    assert per_update == [1] * 5


def test_a_non_finite_loss_stops_the_run_and_saves_no_model(trial):
    run = trial(PLAIN_MODEL, **SGD | {"lr": 1e30, "clip_norm": None})
    with pytest.raises(UserError, match=r"loss is not finite at update 2, in epoch 1.*train\.lr"):
        run.run()
    assert not run.outputs()


def test_amp_on_a_cpu_runs_in_float32_and_says_so_once(trial, capsys):
    mixed = trial(device="cpu", amp={"level": "O2"}).run()
    assert capsys.readouterr().out.count("float32") == 1
    assert same(mixed.weights(), trial(device="cpu").run().weights())


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [{"args": {"widths": [8]}}, {"args": {"widths": [8]}, "freeze": True}]
)
def test_to_static_gives_the_same_losses(trial, model):
    eager, static = (trial(model, to_static=on, augment={}).run() for on in (False, True))
    for ours, theirs in zip(static.history(), eager.history(), strict=True):
        assert ours["val_loss"] == pytest.approx(theirs["val_loss"], abs=1e-4)


def test_out_of_memory_suggests_the_same_effective_batch(trial, monkeypatch):
    def full(*args):
        raise MemoryError

    monkeypatch.setattr(Stepper, "step", full)
    with pytest.raises(UserError, match=r"batch_size: 4 with train\.accum_steps: 4"):
        trial().run()
    assert "batch_size: 5 with train.accum_steps: 6" in out_of_memory_advice(15, 2)


def test_asking_for_an_absent_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr("trainer.runtime.device.gpu_count", lambda: 0)
    with pytest.raises(UserError, match=r"train\.device asks for a GPU"):
        select_device("gpu", "train.device")
