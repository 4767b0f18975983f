"""Moving between devices, and sharing them between processes and jobs."""

import os
import random
import signal
from contextlib import ExitStack

import numpy as np
import paddle
import pytest

from benchmarks.faults import ROOT, Project, break_run, fault_pack
from oarlock import Predictor
from trainer.commands.doctor.trial import StopAfter, make_pack
from trainer.core.errors import Interrupted, UserError
from trainer.data.pack import Pack
from trainer.evaluation import job as evaluation
from trainer.evaluation.config import EvaluateParams
from trainer.runtime.config import RuntimeParams
from trainer.runtime.device import gpu_count, gpus, using
from trainer.runtime.precision import FLOAT32, check_compilable
from trainer.runtime.reservation import reserve_devices
from trainer.runtime.sync_batch_norm import syncs_batch_norm
from trainer.training.checkpoints import read_checkpoint

pytestmark = pytest.mark.gpu
two_gpus = pytest.mark.skipif(gpu_count() < 2, reason="needs two GPUs")
NO_DROPOUT = {"args": {"widths": [8, 8]}}  # each kind of device, and each process, draws its own


class OnDevice(Project):
    def start(self, **variables):
        path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        return super().start(PYTHONPATH=path, **variables)


def project(folder, pack, runtime=None, **train):
    train = {"threads": 1, "device": "gpu"} | train
    return OnDevice(Project.create(folder, pack, train=train, runtime=runtime or {}).folder)


def assert_alike(ours, theirs):
    """To float32's rounding. A real card's TF32 and cuDNN need more room."""
    room = 1e-4 if gpus()[0].startswith("simulated") else 2e-2
    for name, weights in theirs.weights().items():
        np.testing.assert_allclose(ours.weights()[name], weights, atol=room, err_msg=name)
    losses = [[row["train_loss"] for row in run.history()] for run in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], abs=room)


def test_a_killed_float16_run_resumes_to_the_same_bytes(tmp_path):
    pack, runtime = fault_pack(tmp_path), {"log_every": 1, "checkpoint_seconds": 0.03}
    train = {"epochs": 4, "amp": {"level": "O1", "channels_last": True, "loss_scale": 2.0**20}}
    whole, killed = (project(tmp_path / name, pack, runtime, **train) for name in "ab")
    whole.finish()
    break_run(killed, "SIGKILL", "step", random.Random(0))
    assert "Resuming from" in killed.finish()
    assert killed.outputs() == whole.outputs()


@pytest.mark.parametrize(("first", "second"), [("gpu", "cpu"), ("cpu", "gpu")])
def test_a_checkpoint_moves_between_device_and_cpu(trial, capsys, first, second):
    run = trial(NO_DROPOUT, device=first, epochs=2)
    with pytest.raises(Interrupted):
        run.run(StopAfter(13))
    checkpoint = max(run.folder.glob("runs/*/checkpoints/0*"))
    assert read_checkpoint(checkpoint).tensors["optimizer"]
    run.train |= {"device": second, "resume_from": checkpoint.relative_to(run.folder).as_posix()}
    assert_alike(run.run(), trial(NO_DROPOUT, device="cpu", epochs=2).run())
    assert "1 epochs and 2 updates are done" in capsys.readouterr().out


@two_gpus
def test_two_devices_match_two_cpu_processes(trial):
    runs = [trial(NO_DROPOUT, device=name, processes=2, batch_size=4) for name in ("gpu", "cpu")]
    assert_alike(*(run.run() for run in runs))


@two_gpus
def test_synced_batch_norm_matches_one_device_and_leaves_out_blanks(trial, tmp_path):
    # 9 images at one a process end in a window of 3, whose last pass leaves one process with none.
    # One device takes that window as the same two micro-batches: 2 images, then 1.
    common = {"pack": make_pack(tmp_path, train=9), "accum_steps": 1, "lr": 0.003}
    two = trial(NO_DROPOUT, processes=2, batch_size=1, sync_batch_norm=True, **common)
    assert_alike(two.run(), trial(NO_DROPOUT, batch_size=2, **common).run())


def test_to_static_refuses_synced_batch_norm():
    with using(gpus()[0]), pytest.raises(UserError, match="cannot compile the exchange"):
        check_compilable(FLOAT32, syncs_batch_norm(asked=True, processes=2))


def test_two_jobs_take_two_devices_and_a_third_waits(simulated, tiny_pack, tmp_path):
    def start(name):
        job = project(tmp_path / name, tiny_pack, epochs=100000)
        process = stack.enter_context(job.start(DVC_ROOT=str(tmp_path)))
        stack.callback(process.kill)
        return process

    def device_of(process):
        line = next(line for line in process.stdout if line.startswith("Training"))
        process.send_signal(signal.SIGSTOP)  # it keeps its device, and leaves the cores to others
        return line.split()[3].rstrip(",")

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONUNBUFFERED", "1")
        first, second = start("a"), start("b")
        taken = [device_of(first), device_of(second)]
        assert sorted(taken) == ["simulated:0", "simulated:1"]
        third = start("c")
        assert any(line.startswith("Waiting for a free GPU") for line in third.stdout)
        second.kill()
        assert device_of(third) == taken[1]


@two_gpus
def test_evaluate_passes_over_a_device_that_is_taken(tiny_pack, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    used = []

    def load(*_):
        used.append(paddle.get_device())
        raise LookupError

    monkeypatch.setattr(evaluation, "_evaluate", load)
    monkeypatch.setattr(evaluation, "Pack", lambda _: Pack(tiny_pack))
    with reserve_devices("gpu", "test", 1), pytest.raises(LookupError):
        evaluation.run_evaluation(EvaluateParams(), RuntimeParams())
    with pytest.raises(LookupError):
        evaluation.run_evaluation(EvaluateParams(), RuntimeParams())
    assert used == [gpus()[1], gpus()[0]]


def test_more_processes_than_devices_is_refused():
    message = f"needs a GPU for each process, and Paddle sees {gpu_count()}"
    with pytest.raises(UserError, match=message), reserve_devices("auto", "test", gpu_count() + 1):
        pass


@pytest.mark.parametrize("callers", ["cpu", "gpu"])
def test_each_predictor_keeps_to_its_own_device(trial, simulated, callers):
    model, image = trial(epochs=1).run().folder / "model", np.full((16, 12, 3), 90, np.uint8)
    own = gpus()[1] if callers == "gpu" else "cpu"
    with using(own):
        on_cpu, on_gpu = Predictor(model, device="cpu"), Predictor(model, device="gpu")
        before = simulated.counts()
        expected = on_cpu.predict(image, channels="rgb")
        assert simulated.counts() == before
        assert on_gpu.predict(image, channels="rgb").confidence == pytest.approx(
            expected.confidence, abs=1e-5
        )
        assert simulated.since(before).kernels > 0
        assert paddle.get_device() == own
