import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.made_model import SPACE, write_images, write_model
from tests.support.made_project import made_predictions
from trainer.commands.experiments.rescore import rescored
from trainer.commands.experiments.runs import Run, Side
from trainer.core.boxes import parse_id
from trainer.core.errors import UserError
from trainer.data.pack import Pack
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
from trainer.metrics.eval_prediction import outcome_of
from trainer.serving.predictor import Predictor

AS_A = {"size": 40, "format": "jpeg", "quality": 90}
NO_IMAGES = np.empty(0, np.int64)


@pytest.fixture
def story(tmp_path, monkeypatch):
    """Gives what rescores a made model on a run with a new class, packed with these settings."""
    monkeypatch.chdir(tmp_path)
    photos = write_images(Path("photos"), 12)
    write_model(Path("artifacts/release"), photos)
    rows = [
        f"{file.name},{('魚', 'new')[i % 2]},{'train' if i < 4 else 'test'},{i},2,25,{20 + i}"
        for i, file in enumerate(photos)
    ]
    header = "image,label,split,x0,y0,x1,y1"  # whole photos, unless data.box says otherwise
    Path("photos/labels.csv").write_text("\n".join([header, *rows[::-1]]), "utf-8")
    store = SimpleNamespace(root=tmp_path, folder=lambda revision, path, scratch: revision / path)
    a = Run("a", made_predictions(SPACE, np.zeros((1, 4), int), np.zeros((1, 7))), {}, {}, [])

    def prepared(settings, trained=NO_IMAGES, **more):
        data = {"path": "photos", "labels": "labels.csv", "pack": settings, **more}
        prepare(DataParams.model_validate(data), Path("artifacts/data"), Path("data.json"))
        pack = Pack(Path("artifacts/data"))
        test = pack.rows("test")
        names = [pack.names[row] for row in test]
        b = made_predictions(pack.space, pack.labels[test], np.zeros((8, 2)), names=names)
        target = Run("b", replace(b, digests=pack.image_digests[test]), {"data": data}, {}, [], "")
        old = replace(a, trained=trained, revision="old" if trained is None else "")
        return lambda: rescored(store, Side([old], []), target, "test")

    return prepared


@pytest.mark.parametrize("settings", [AS_A, {"size": 16}])
def test_rescoring_gives_what_predict_gives_however_b_was_packed(story, settings):
    side = story(settings)()
    own = side.runs[0].predictions
    said = list(Predictor("artifacts/release").predict_many(f"photos/{n}" for n in own.names))
    outcome = outcome_of(own)
    assert [own.space.classes[i] for i in outcome.predicted] == [one.label for one in said]
    confidences = [one.confidence for one in said]
    assert own.confidence == pytest.approx(confidences, abs=1e-4)
    assert [own.space.classes[i] for i in outcome.label] == [
        ("魚", "new")[int(name[:2]) % 2] for name in own.names
    ]
    assert "wrong on their 4 images: new." in side.notes[1]


def test_boxes_are_cut_anew_as_predict_cuts_them(story):
    own = story({"size": 16}, box={"format": "xyxy", "margin": 0.2})().runs[0].predictions
    predictor, samples = Predictor("artifacts/release"), map(parse_id, own.names)
    said = [predictor.predict(f"photos/{file}", boxes=[box])[0] for file, box in samples]
    assert own.confidence == pytest.approx([one.confidence for one in said], abs=1e-4)


def test_a_photo_that_changed_since_b_ran_is_not_scored_in_its_place(story):
    rescore = story({"size": 16})
    Path("photos/05.png").write_bytes(Path("photos/07.png").read_bytes())
    with pytest.raises(UserError, match=r"05.png has changed since"):
        rescore()


def test_a_run_with_no_digests_has_its_training_images_left_out_by_name(story):
    rescore = story(AS_A, trained=None)
    data = {"path": "photos", "labels": "old.csv", "pack": AS_A}
    names = sorted(file.name for file in Path("photos").glob("0[0-7].*"))
    splits = ["val", *["train"] * 5, "test", "test"]
    rows = [f"{name},{'ab'[i % 2]},{splits[i]}" for i, name in enumerate(names)]
    Path("photos/old.csv").write_text("\n".join(["image,label,split", *rows]))
    prepare(DataParams.model_validate(data), Path("old/artifacts/data"), Path("data.json"))
    shutil.copytree("artifacts/release", "old/artifacts/release")
    side = rescore()
    assert sorted(int(name[:2]) for name in side.runs[0].predictions.names) == list(range(6, 12))
    assert "Left out: 2 images that 'a' trained on." in side.notes
