"""The choices that are particular to CUDA, against stand-ins for the card and its driver."""

import os
import shutil
import subprocess
import sys

import paddle
import pytest

from tests.support.simulated_device.build import ROOT
from trainer.core.errors import UserError
from trainer.runtime import cuda

BUILDS = [((6, 1), "cu118"), ((8, 9), "cu126"), ((12, 0), "cu129")]


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("make"), reason="needs make and sh")
@pytest.mark.parametrize(("capability", "build"), BUILDS)
def test_make_and_the_refusal_choose_the_build_by_compute_capability(
    tmp_path, monkeypatch, capability, build
):
    smi = tmp_path / "nvidia-smi"
    answer = "{}.{}".format(*capability)
    smi.write_text(f'#!/bin/sh\n[ "$1" = -L ] && echo "GPU 0: card" || echo {answer}\n')
    smi.chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "--dry-run", "install", f"VENV={tmp_path / 'venv'}"]
    plan = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert f"/stable/{build}/" in plan.stdout
    monkeypatch.setattr(cuda, "capability", lambda: capability)
    assert f"CUDA={build}" in cuda.build_advice()


def test_a_card_too_old_for_a_dtype_is_refused(monkeypatch):
    monkeypatch.setattr(cuda, "capability", lambda: (7, 5))
    cuda.require_dtype("float16")
    with pytest.raises(cuda.UnsupportedPrecision, match=r"bfloat16 needs .* 8\.0"):
        cuda.require_dtype("bfloat16")


@pytest.mark.skipif(sys.platform != "linux", reason="NCCL is Linux's")
def test_paddle_2_without_nccl_is_told_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setattr(paddle, "__version__", "2.6.2")
    monkeypatch.setenv("FLAGS_nccl_dir", str(tmp_path))
    with pytest.raises(UserError, match="Install NCCL"):
        cuda.require_nccl()


@pytest.mark.parametrize(
    ("system", "version", "own_pool"),
    [("linux", "3.3.1", True), ("linux", "2.6.2", False), ("win32", "3.3.1", False)],
)
def test_a_copy_runs_beside_the_backward_pass_only_with_its_own_memory(
    monkeypatch, system, version, own_pool
):
    monkeypatch.setattr(paddle, "__version__", version)
    monkeypatch.setattr(sys, "platform", system)
    assert cuda.allocates_by_stream() == own_pool


def test_a_card_is_reserved_by_the_machines_name_for_it(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 1")
    assert [cuda.physical_name(f"gpu:{index}") for index in (0, 1)] == ["gpu-3", "gpu-1"]


@pytest.mark.parametrize(("own", "expected"), [({}, "0"), ({"NVIDIA_TF32_OVERRIDE": "1"}, "1")])
def test_tf32_is_turned_off_unless_the_user_has_chosen(monkeypatch, own, expected):
    monkeypatch.setattr(cuda, "device_count", lambda: 1)
    monkeypatch.setattr(os, "environ", dict(own))
    cuda.forbid_tf32()
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == expected
