"""What release 0.3 stored must open, whole, in every later one. Never edit v3/ or v3_queries/.

Its samples are boxes, and one label is from the labelling page. Its model resizes bicubically and
pools by bands.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from oarlock import Predictor
from tests.support.internals import Pack, dump_yaml, read_predictions, read_yaml, run_stage

STORED = Path(__file__).parent / "v3"
MODELS = ["artifacts/release", "export/float", "export/any_size", "export/paddle"]
BOX = (1, 0, 11, 16)


def rows(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))


def test_the_photos_and_the_pages_labels_give_the_stored_pack(project):
    shutil.rmtree("artifacts/data")
    run_stage("prepare")
    stored, made = Pack(STORED / "artifacts/data"), Pack(Path("artifacts/data"))
    assert made.names == stored.names
    np.testing.assert_array_equal(made.labels, stored.labels)
    np.testing.assert_array_equal(made.image(0), stored.image(0))
    assert rows(STORED / "photos/labels.csv")[0]["stripe"] == ""
    assert made.labels[made.names.index("0.png@1_0_11_16"), -1] >= 0


def test_the_pack_and_model_give_the_stored_predictions(project):
    file = Path("artifacts/eval/test.parquet")
    stored = read_predictions(file.read_bytes(), "test")
    file.unlink()
    run_stage("evaluate")
    made = read_predictions(file.read_bytes(), "test")
    assert made.names == stored.names
    np.testing.assert_allclose(made.probabilities, stored.probabilities, atol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_the_release_and_its_exports_give_the_stored_answers(model):
    pytest.importorskip("onnxruntime")
    predictor, stored = Predictor(STORED / model), rows(STORED / "predictions.csv")
    assert {row["decision"] for row in stored} == {"accept", "reject"}
    for row in stored[::3]:
        [one] = predictor.predict(STORED / row["image"], boxes=[BOX])
        assert (one.label, one.decision) == (row["label"], row["decision"])
        assert one.decisions["stripe"] == row["decision:stripe"]
        assert one.confidences["stripe"] == pytest.approx(float(row["confidence:stripe"]), abs=1e-2)


def test_the_checkpoint_trains_on(project):
    params, history = read_yaml(Path("params.yaml")), Path("metrics/plots/history.csv")
    params["train"] |= {"epochs": 4, "resume_from": "runs/stored"}
    Path("params.yaml").write_text(dump_yaml(params))
    before = [row["train_loss"] for row in rows(history)]
    history.unlink()
    run_stage("train")
    assert [row["train_loss"] for row in rows(history)][:-1] == before


def test_a_model_with_learned_queries_gives_the_stored_answers():
    predictor = Predictor(STORED.with_name("v3_queries") / "model")
    for row in rows(STORED.with_name("v3_queries") / "predictions.csv"):
        one = predictor.predict(STORED / row["image"])
        assert one.label == row["label"]
        for name, probability in one.attribute_probabilities.items():
            assert probability == pytest.approx(float(row[f"prob:{name}"]), abs=1e-3)
