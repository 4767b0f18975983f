"""Evaluate on several processes."""

import shutil
from pathlib import Path

import pytest

from trainer.evaluation import sharing
from trainer.evaluation.config import EvaluateParams
from trainer.evaluation.job import run_evaluation
from trainer.runtime.config import RuntimeParams


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_several_processes_give_the_bytes_of_one(trial, tiny_pack, monkeypatch, capsys, device):
    model = trial(device="cpu").run()
    monkeypatch.chdir(model.folder)
    shutil.copytree(tiny_pack, "artifacts/data")
    shutil.copytree("model", "artifacts/model")

    def outputs(processes):
        params = EvaluateParams(batch_size=4, reject=0.2, resamples=100, device=device)
        run_evaluation(params, RuntimeParams(), processes)
        folders = ("artifacts/eval", "artifacts/release", "metrics")
        return {path: path.read_bytes() for name in folders for path in Path(name).rglob("*.*")}

    alone = outputs(1)
    monkeypatch.setattr(sharing, "_MOST_CELLS", 1)  # many turns, of one batch each
    assert outputs(2) == alone
    assert "2 processes share test" in capsys.readouterr().out
    assert Path("artifacts/release/reject.safetensors") in alone
