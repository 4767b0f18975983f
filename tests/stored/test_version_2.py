"""What release 0.2 stored must open, whole, in every later one. Never edit v2/.

Its model is frozen, letterboxes, joins several depths, and accepts and rejects. Its pack has shards
and a slice.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oarlock import Predictor
from tests.support.internals import Pack, dump_yaml, read_predictions, read_yaml, run_stage

STORED = Path(__file__).parent / "v2"


def rows(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def flat(scores, prefix=""):
    for key, value in scores.items():
        yield from (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )


PREDICTED = rows(STORED / "predictions.csv")
LABELLED = rows(STORED / "photos/labels.csv")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))


def test_the_pack_holds_the_photos_and_their_slice():
    pack = Pack(STORED / "artifacts/data")
    for row, labelled in zip(pack.rows("test"), LABELLED, strict=True):
        assert pack.names[row] == labelled["image"]
        assert pack.slices["camera"][row] == labelled["camera"]
        np.testing.assert_array_equal(
            pack.image(row), Image.open(STORED / "photos" / pack.names[row])
        )


def test_the_params_pack_and_model_give_the_stored_scores(project):
    file = Path("metrics/eval.json")
    stored = dict(flat(json.loads(file.read_bytes())))
    file.unlink()
    run_stage("evaluate")
    scores = dict(flat(json.loads(file.read_bytes())))
    assert {"test.accept.coverage", "test.reject.share"} < set(stored)
    assert {key: scores[key] for key in stored} == pytest.approx(stored, abs=1e-2)


def test_the_release_gives_the_stored_predictions_and_decisions():
    predictor = Predictor(STORED / "artifacts/release")
    assert len(PREDICTED) == 6
    for row in PREDICTED:
        one = predictor.predict(STORED / row["image"])
        assert (one.label, one.decision) == (row["label"], row["decision"])
        for name in ("bright", "stripe"):
            assert one.decisions[name] == row[f"decision:{name}"]
            assert one.confidences[name] == pytest.approx(
                float(row[f"confidence:{name}"]), abs=1e-3
            )


def test_the_checkpoint_trains_on(project):
    params, history = read_yaml(Path("params.yaml")), Path("metrics/plots/history.csv")
    params["train"] |= {"epochs": 4, "resume_from": "runs/stored"}
    Path("params.yaml").write_text(dump_yaml(params))
    before = [float(row["train_loss"]) for row in rows(history)]
    history.unlink()
    run_stage("train")
    losses = [float(row["train_loss"]) for row in rows(history)]
    assert losses[:3] == before
    assert losses[3] < losses[0]


def test_the_predictions_open_with_their_slices_and_digests():
    stored = read_predictions((STORED / "artifacts/eval/test.parquet").read_bytes(), "test")
    pack = Pack(STORED / "artifacts/data")
    assert [f"photos/{name}" for name in stored.names] == [row["image"] for row in PREDICTED]
    assert stored.slices == {"camera": [row["camera"] for row in LABELLED]}
    np.testing.assert_array_equal(stored.digests, pack.image_digests[pack.rows("test")])
    confidence = stored.probabilities[:, :3].max(axis=1)
    np.testing.assert_allclose(confidence, [float(r["confidence"]) for r in PREDICTED], atol=1e-3)


def test_the_compact_predictions_of_many_classes_open():
    stored = read_predictions((STORED / "101-classes.parquet").read_bytes(), "test")
    logits = np.sin(np.arange(303)).reshape(3, 101)
    assert stored.labels.tolist() == [[0], [50], [100]]
    np.testing.assert_allclose(stored.logits, logits, atol=1e-6)
    softmax = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(stored.probabilities, softmax, rtol=1e-3)
