"""What the first release stored must open, whole, in every later one. Never edit v1/."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from oarlock import Predictor
from tests.support.internals import (
    Pack,
    UserError,
    dump_yaml,
    read_checkpoint,
    read_model_config,
    read_predictions,
    read_yaml,
    run_stage,
)
from trainer.commands.upgrade import migrated_params

STORED = Path(__file__).parent / "v1"
SCORES = json.loads((STORED / "metrics/eval.json").read_text())
PREDICTED = list(csv.DictReader((STORED / "predictions.csv").read_text("utf-8-sig").splitlines()))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With its params as `oarlock upgrade` leaves them."""
    project = shutil.copytree(STORED, tmp_path / "project")
    (project / "params.yaml").write_bytes(migrated_params(project, 1)[0])
    monkeypatch.chdir(project)
    return project


def run(project, *module):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", *module]
    result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_params_pack_and_model_give_the_stored_scores(project):
    (project / "metrics/eval.json").unlink()
    run_stage("evaluate")
    scores = json.loads((project / "metrics/eval.json").read_text())
    for split, stored in SCORES.items():
        # What this release called attr_f1 and the like is now attr_f1_strict.
        now = {key: scores[split].get(f"{key}_strict", scores[split][key]) for key in stored}
        assert now == pytest.approx(stored, abs=1e-3)


def test_the_release_gives_the_stored_predictions():
    predictor = Predictor(STORED / "artifacts/release")
    assert len(PREDICTED) == 6
    for row in PREDICTED:
        one = predictor.predict(STORED / row["image"])
        assert (one.label, ";".join(one.attributes)) == (row["label"], row["attributes"])
        for name, probability in one.attribute_probabilities.items():
            assert probability == pytest.approx(float(row[f"prob:{name}"]), abs=1e-4)


def test_the_checkpoint_trains_on(project):
    params = read_yaml(project / "params.yaml")
    params["train"] |= {"epochs": 4, "resume_from": "runs/stored"}
    (project / "params.yaml").write_text(dump_yaml(params))
    run_stage("train")
    (state,) = STORED.glob("runs/stored/checkpoints/*/state.json")
    before = json.loads(state.read_text())["about"]["progress"]["history"]
    rows = csv.DictReader((project / "metrics/plots/history.csv").read_text().splitlines())
    losses = [float(row["train_loss"]) for row in rows]
    assert losses[:3] == [row["train_loss"] for row in before]
    assert losses[3] < losses[0]


def test_both_kinds_of_predictions_open(project):
    stored = read_predictions((STORED / "artifacts/eval/test.parquet").read_bytes(), "test")
    assert [f"photos/{name}" for name in stored.names] == [row["image"] for row in PREDICTED]
    confidence = stored.probabilities[:, :3].max(axis=1)
    np.testing.assert_allclose(confidence, [float(r["confidence"]) for r in PREDICTED], atol=1e-4)
    scores = json.loads(run(project, "oarlock", "score", "photos/labels.csv", "predictions.csv"))
    assert scores["acc1"] == SCORES["test"]["acc1"]


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("artifacts/data/pack.json", Pack),
        ("artifacts/release/model.json", read_model_config),
        ("runs/stored/checkpoints/000003/state.json", read_checkpoint),
    ],
)
def test_a_newer_version_is_refused(project, file, read):
    (project / file).write_text('{"format_version": 999}')
    with pytest.raises(UserError, match=r"format version 999.*newer Oarlock"):
        read((project / file).parent)


def test_newer_predictions_are_refused(project):
    file = project / "artifacts/eval/test.parquet"
    table = pq.read_table(file).replace_schema_metadata({"oarlock": '{"format_version": 999}'})
    pq.write_table(table, file)
    with pytest.raises(UserError, match=r"format version 999.*newer Oarlock"):
        read_predictions(file.read_bytes(), "test")
