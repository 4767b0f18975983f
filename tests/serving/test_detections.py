"""Predicting on a detector's boxes, and pooling them by track."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.special import softmax

from tests.support.made_model import write_images, write_model
from trainer.commands.main import main
from trainer.core.errors import UserError
from trainer.serving.predictor import Predictor

BOXES = [(0, 0, 30, 40), (10, 20, 40, 80), (20, 10, 200, 60)]  # the last passes the edge
TRACKS = ["7", "8", ""]


@pytest.fixture
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = write_images(Path("frames"))
    write_model(Path("model"), files)
    lines = [
        ",".join(map(str, [file.name, *box, track]))
        for file in files[1:4]
        for box, track in zip(BOXES, TRACKS, strict=True)
    ]
    Path("found.csv").write_text("\n".join(["image,x0,y0,x1,y1,person", *lines]))
    return files[1:4]


def run(*args):
    args = ["predict", "model", "frames", "--boxes", "found.csv", "--all-classes", *args]
    return CliRunner().invoke(main, args, catch_exceptions=False)


def classes_of(row):
    return [value for name, value in row.items() if name.startswith("class:")]


def test_a_box_gets_the_answer_of_its_crop(frames):
    assert "Boxes: 9, in 3 of 6 photos" in run("--out", "p.jsonl").stderr
    rows, predictor = iter(Path("p.jsonl").read_text("utf-8").splitlines()), Predictor("model")
    for file in frames:
        photo = np.array(Image.open(file))
        for box, one in zip(BOXES, predictor.predict(file, boxes=np.array(BOXES)), strict=True):
            row, (x0, y0, x1, y1) = json.loads(next(rows)), box
            crop = predictor.predict(photo[y0:y1, x0:x1], channels="rgb").class_probabilities
            assert [row[c] for c in ("image", "x0", "y0", "x1", "y1")] == [file.as_posix(), *box]
            assert classes_of(row) == pytest.approx(list(crop.values()), abs=1e-4)
            assert (one.box, one.class_probabilities) == (box, pytest.approx(crop, abs=1e-4))


def test_a_track_gets_the_mean_of_its_logits_and_features(frames):
    run("--out", "each.parquet", "--embeddings")
    run("--out", "pooled.parquet", "--embeddings", "--pool", "person")
    each, pooled = (pq.read_table(f"{name}.parquet").to_pylist() for name in ("each", "pooled"))
    groups = [(row["person"], row["boxes"]) for row in pooled]
    assert groups == [("7", 3), ("8", 3), *[(None, 1)] * 3]
    for row in pooled[:2]:
        own = [one for one in each if one["box:person"] == row["person"]]
        mean = np.log(list(map(classes_of, own))).mean(axis=0)
        assert classes_of(row) == pytest.approx(softmax(mean), abs=1e-5)
        features = np.mean([one["embedding"] for one in own], axis=0)
        assert row["embedding"] == pytest.approx(features, abs=1e-5)
    assert "Did you mean 'person'" in run("--pool", "persn").stderr
    assert "would replace the file of --boxes" in run("--out", "found.csv").stderr


def test_each_box_format_names_the_same_box_and_a_bad_box_fails_alone(frames):
    predictor, photo = Predictor("model"), Image.open(frames[0]).resize((100, 50))
    for box_format, box in {
        "xywh": (10, 20, 30, 10),
        "cxcywh": (25, 25, 30, 10),
        "cxcywh_relative": (0.25, 0.5, 0.3, 0.2),
    }.items():
        [one] = predictor.predict(photo, boxes=[box], box_format=box_format)
        assert one.box == (10, 20, 40, 30)
    good, bad = predictor.predict(photo, boxes=[(0, 0, 9, 9), (200, 0, 210, 9)])
    assert good.label and "outside the photo" in bad.error
    assert predictor.predict(photo, boxes=np.zeros((0, 4))) == []
    for box, message in (((0.1, 0.1, 0.9, 0.9), "xyxy_relative"), ((0, 0, 9, 9, 0.8), "four")):
        with pytest.raises(UserError, match=message):
            predictor.predict(photo, boxes=[box])
