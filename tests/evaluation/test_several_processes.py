"""Evaluate on several processes."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from trainer.evaluation.config import EvaluateParams
from trainer.evaluation.job import run_evaluation
from trainer.models.model_folder import read_model_config, write_model_config
from trainer.runtime.config import RuntimeParams


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "frozen"),
    [("cpu", False), ("cpu", True), pytest.param("gpu", False, marks=pytest.mark.gpu)],
)
def test_several_processes_give_the_bytes_of_one(
    trial, tiny_pack, monkeypatch, capsys, device, frozen
):
    model = trial(device="cpu").run()
    monkeypatch.chdir(model.folder)
    shutil.copytree(tiny_pack, "artifacts/data")
    release = shutil.copytree("model", Path("artifacts/model"))
    write_model_config(release, replace(read_model_config(release), frozen=frozen))

    def outputs(processes):
        params = EvaluateParams(batch_size=4, reject=0.2, resamples=100, device=device)
        run_evaluation(params, RuntimeParams(cache_gb=0), processes)
        folders = ("artifacts/eval", "artifacts/release", "metrics")
        return {path: path.read_bytes() for name in folders for path in Path(name).rglob("*.*")}

    alone = outputs(1)
    assert outputs(2) == alone
    assert "2 processes run the model" in capsys.readouterr().out
    assert Path("artifacts/release/reject.safetensors") in alone
