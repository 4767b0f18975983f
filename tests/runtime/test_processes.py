"""The real train stage as a process: signals, several workers, and two machines on loopback."""

import os
import random
import signal
import socket
import sys

import numpy as np
import psutil
import pytest

from benchmarks.faults import Project, break_run, fault_pack, fault_project, wait_for
from trainer.commands.doctor.trial import make_pack
from trainer.models.tensors import read_tensors

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="reads other processes' state"),
]
TWO_ON_CPU = {"processes": 2, "batch_size": 4, "threads": 1, "device": "cpu"}
ENDLESS = {"epochs": 100000}


@pytest.fixture(scope="module")
def long_pack(tmp_path_factory):
    return fault_pack(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def pair_outputs(tmp_path_factory, long_pack):
    """Of an unbroken run of two processes on one machine."""
    unbroken = fault_project(tmp_path_factory.mktemp("pair"), long_pack, 2)
    unbroken.finish()
    return unbroken.outputs()


def two_machines():
    """The `runtime` params of each."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [{"nodes": 2, "master": f"127.0.0.1:{port}", "node_rank": n} for n in (0, 1)]


def test_a_killed_run_resumes_to_the_same_bytes(tmp_path, long_pack):
    unbroken, broken = (fault_project(tmp_path / name, long_pack, 1) for name in "ab")
    unbroken.finish()
    output = break_run(broken, "SIGINT", "validation", random.Random(0), epoch=1)
    assert output.count("Run the same command again") == 1
    output = break_run(broken, "SIGKILL", "checkpoint", random.Random(0), epoch=2)
    assert "Resuming from" in output
    assert "Run the same command again" not in output
    assert "Resuming from" in broken.finish()
    assert broken.outputs() == unbroken.outputs()


def test_two_stopped_processes_resume_to_the_same_bytes(tmp_path, long_pack, pair_outputs):
    broken = fault_project(tmp_path, long_pack, 2)
    output = break_run(broken, "SIGTERM", "step", random.Random(0))
    assert output.count("Run the same command again") == 1
    assert "Resuming from" in broken.finish()
    assert broken.outputs() == pair_outputs


def test_several_processes_match_one_at_the_whole_batch(trial, tmp_path):
    processes, batch_size = 3, 2
    # 50 images end in a window of 2, which leaves the third process with none.
    pack, plain = make_pack(tmp_path, train=50), {"args": {"widths": [8, 8], "batch_norm": False}}
    common = {"pack": pack, "device": "cpu", "lr": 0.003}
    one = trial(plain, batch_size=batch_size * processes, **common).run()
    several = trial(plain, batch_size=batch_size, processes=processes, **common).run()
    for name, weights in one.weights().items():
        np.testing.assert_allclose(several.weights()[name], weights, atol=1e-5)
    for ours, theirs in zip(several.history(), one.history(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)


def test_two_machines_match_one_and_leave_no_environment(tmp_path, long_pack, pair_outputs):
    # This also holds the shared-memory exchange against DataParallel, which the machines use.
    nodes = [
        fault_project(tmp_path / f"node{number}", long_pack, 2, **runtime)
        for number, runtime in enumerate(two_machines())
    ]
    (scratch := tmp_path / "scratch").mkdir()
    processes = [node.start(TMPDIR=str(scratch), A_SECRET="hunter2") for node in nodes]
    wait_for(lambda: "Training" in nodes[0].log() or processes[0].poll() is not None)
    written = [path.read_bytes() for path in scratch.rglob("*") if path.is_file()]
    assert written
    assert not any(b"hunter2" in data or b"PATH" in data for data in written)
    for process in processes:
        output = process.communicate(timeout=120)[0]
        assert process.returncode == 0, output
    assert nodes[0].outputs() == pair_outputs
    assert read_tensors(nodes[0].folder / "artifacts/model/weights.safetensors")
    assert sorted(path.name for path in nodes[1].folder.iterdir()) == ["artifacts", "params.yaml"]
    assert not nodes[1].outputs()
    assert not list(scratch.iterdir())


def test_a_machine_that_is_killed_stops_the_other(tmp_path, tiny_pack):
    nodes = [
        Project.create(tmp_path / f"node{n}", tiny_pack, train=TWO_ON_CPU | ENDLESS, runtime=own)
        for n, own in enumerate(two_machines())
    ]
    first, second = (node.start(TMPDIR=str(tmp_path)) for node in nodes)
    wait_for(lambda: "epoch 2/" in nodes[0].log() or first.poll() is not None)
    second.kill()
    assert "On another machine: the run was killed" in first.communicate(timeout=30)[0]
    second.communicate(timeout=30)
    wait_for(lambda: not any(node.survivors() for node in nodes), 10)


def test_workers_listen_on_loopback_alone_and_a_killed_one_stops_all(tmp_path, tiny_pack):
    project = Project.create(tmp_path / "p", tiny_pack, train=TWO_ON_CPU | ENDLESS)
    process = project.start()
    wait_for(lambda: "epoch 2/" in project.log() or process.poll() is not None)
    workers = psutil.Process(process.pid).children()
    sockets = [one for p in (psutil.Process(process.pid), *workers) for one in p.net_connections()]
    hosts = {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}
    next(w for w in workers if w.environ()["PADDLE_TRAINER_ID"] == "1").kill()
    output = process.communicate(timeout=30)[0]
    assert hosts == {"127.0.0.1"}
    assert process.returncode == 1
    assert "Error: Process 1 was ended by SIGKILL" in output
    assert "Traceback" not in output
    assert not project.survivors()


def test_a_bad_loss_stops_all_and_is_told_once(tmp_path, tiny_pack):
    wild = {"lr": 1e30, "clip_norm": None, "optimizer": {"type": "SGD"}}
    project = Project.create(tmp_path / "p", tiny_pack, train=TWO_ON_CPU | wild)
    process = project.start()
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert output.count("is not finite") == 1
    assert not project.survivors()


def test_one_process_opens_no_port_and_stops_when_its_dvc_is_killed(tmp_path, tiny_pack):
    project = Project.create(tmp_path / "p", tiny_pack, train=ENDLESS | {"threads": 1})
    stand_in = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    dvc = project.start(sys.executable, "-c", stand_in, DVC_STAGE="train")
    wait_for(lambda: "epoch 2/" in project.log() or dvc.poll() is not None)
    (stage,) = psutil.Process(dvc.pid).children()
    assert not stage.net_connections("inet")
    os.kill(dvc.pid, signal.SIGKILL)
    assert "with a checkpoint" in dvc.communicate(timeout=30)[0]
