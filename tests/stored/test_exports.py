"""Exports must open, whole, in every later release. Never edit this, v1_export/ or v2_export/.

The first release made v1_export/ from v1/artifacts/release. v2_export/ has that model with
thresholds to accept and reject by: as a release, and as three exports.
"""

import csv
import json
from pathlib import Path

import pytest

from oarlock import Predictor

pytest.importorskip("onnxruntime")

STORED = Path(__file__).parent


@pytest.mark.parametrize("kind", ["onnx", "paddle"])
def test_the_first_releases_exports_give_its_predictions(kind):
    predictor = Predictor(STORED / "v1_export" / kind)
    rows = list(csv.DictReader((STORED / "v1/predictions.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 6
    for row in rows:
        one = predictor.predict(STORED / "v1" / row["image"])
        assert (one.label, ";".join(one.attributes)) == (row["label"], row["attributes"])
        assert one.confidence == pytest.approx(float(row["confidence"]), abs=1e-4)
        for name, probability in one.attribute_probabilities.items():
            assert probability == pytest.approx(float(row[f"prob:{name}"]), abs=1e-4)


@pytest.mark.parametrize("kind", ["release", "onnx", "paddle", "any_size_int8"])
def test_version_2_gives_the_stored_answers_and_decisions(kind):
    predictor, is_int8 = Predictor(STORED / "v2_export" / kind), kind == "any_size_int8"
    text = (STORED / "v2_export" / f"{kind if is_int8 else 'release'}.jsonl").read_text("utf-8")
    rows = [json.loads(line) for line in text.splitlines()]
    assert {row["decision"] for row in rows} == {"accept", "review", "reject"}
    for row in rows:
        one = predictor.predict(STORED / "v1" / row["image"])
        assert (one.label, one.decision) == (row["label"], row["decision"])
        assert one.confidence == pytest.approx(row["confidence"], abs=1e-2 if is_int8 else 1e-4)
        for name in ("bright", "stripe"):
            assert one.values[name] == row[f"value:{name}"]
            assert one.decisions[name] == row[f"decision:{name}"]
