import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageOps

from tests.support.internals import read_predictions
from tests.support.made_model import write_images, write_model
from tests.support.projects import environment
from trainer.commands.main import main
from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.evaluation.config import EvaluateParams
from trainer.evaluation.job import run_evaluation
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
from trainer.metrics.eval_prediction import outcome_of
from trainer.runtime.config import RuntimeParams
from trainer.serving.inputs import find_images
from trainer.serving.predictor import Predictor
from trainer.serving.table import found_names


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = write_images(Path("photos"))
    write_model(Path("model"), files)
    return files


def run(*args, command="predict"):
    return CliRunner().invoke(main, [command, *args], catch_exceptions=False)


def rows_of(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("backbone", [pytest.param("resnet18", marks=pytest.mark.slow), "vit_tiny"])
def test_predict_and_score_on_the_original_files_agree_with_evaluate(
    tmp_path, monkeypatch, backbone
):
    monkeypatch.chdir(tmp_path)
    files, rng = write_images(Path("photos"), 36), np.random.default_rng(1)
    lines = [
        f"{file.name},c{n // 3 % 6},{rng.choice(['0', '1', ''])},{rng.choice(['Red', 'Blue'])},"
        + ("train", "val", "test")[n % 3]
        for n, file in enumerate(files)
    ]
    Path("photos/labels.csv").write_text("\n".join(["image,label,hat,colour,split", *lines]))
    data = {"path": "photos", "labels": "labels.csv", "attributes": ["hat", "colour"]}
    data["pack"] = {"size": 40, "format": "jpeg"}
    prepare(DataParams.model_validate(data), Path("artifacts/data"), Path("metrics/data.json"))
    attributes = (Attribute("hat"), Attribute("colour", ("Blue", "Red")))
    space = LabelSpace(tuple(f"c{n}" for n in range(6)), attributes)
    write_model(Path("artifacts/model"), files, backbone, None, space)
    run_evaluation(
        EvaluateParams(threshold=0.3, temperature=2.0, reject=None, resamples=100), RuntimeParams()
    )

    run("artifacts/release", "photos", "--out", "p.csv", "--all-classes", "--batch-size", "5")
    rows = {row["image"]: row for row in rows_of("p.csv")}
    scored = read_predictions(Path("artifacts/eval/test.parquet").read_bytes(), "test")
    evaluated = outcome_of(scored)
    columns = [f"class:{c}" for c in space.classes] + [f"prob:{a}" for a in space.attribute_names]
    assert len(scored.names) == 12
    for n, name in enumerate(scored.names):
        row = rows[f"photos/{name}"]
        assert [float(row[c]) for c in columns] == pytest.approx(scored.probabilities[n], abs=1e-4)
        assert row["label"] == space.classes[evaluated.predicted[n]]
        assert found_names(row["attributes"]) == list(
            np.array(space.attribute_names)[evaluated.found[n]]
        )
    wanted = json.loads(Path("metrics/eval.json").read_bytes())["test"]
    del wanted["loss"], wanted["columns"], wanted["column_acc"], wanted["column_baseline"]
    result = run("photos/labels.csv", "p.csv", "--threshold", "predicted", command="score")
    assert json.loads(result.stdout) == wanted


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file names")
def test_unreadable_files_get_a_row_with_the_reason_and_the_rest_are_labelled(images):
    Path("photos/01-cut.jpg").write_bytes(images[0].read_bytes()[:700])
    Path("photos/phone.heic").write_text("x")
    Path("photos/.hidden.jpg").write_text("x")
    Path("photos/loop").symlink_to(".")
    Path("photos/gone.png").symlink_to("nowhere")
    Path("photos/\x1b[2J.jpg").write_text("x")
    result = run("model", "./photos", "--out", "p.csv")
    assert result.exit_code == 0
    rows = rows_of("p.csv")
    assert [row["image"] for row in rows if row["label"]] == [f"./{file}" for file in images]
    assert len(rows) == len(images) + 4
    assert all(bool(row["error"]) != bool(row["confidence"]) for row in rows)
    assert all(text in result.stderr for text in ("01-cut.jpg", "gone.png", "phone.heic"))
    assert "Unreadable: 4" in result.stderr and r"\x1b[2J.jpg" in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file names")
def test_csv_is_safe_in_a_spreadsheet_and_json_lines_keep_the_text(images):
    names = ["=1+1.jpg", "@a\r=b.jpg", os.fsdecode(b"caf\xe9.jpg")]
    for name in names:
        Path(name).write_bytes(images[0].read_bytes())
    for out in ("p.csv", "p.jsonl"):
        run("model", *names, "photos", "--out", out)
    rows, lines = rows_of("p.csv"), Path("p.jsonl").read_text("utf-8").splitlines()
    assert list(rows[0]) == [
        *("image", "label", "confidence", "attributes"),
        *("prob:hat", "prob:colour=Red", "prob:colour=Blue;Green", "prob:bag"),
        "decision",
        *("value:hat", "confidence:hat", "decision:hat"),
        *("value:colour", "confidence:colour", "decision:colour"),
        *("value:bag", "confidence:bag", "decision:bag"),
        "error",
    ]
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    assert [json.loads(line)["image"] for line in lines[:3]] == names
    for row, line in zip(rows, map(json.loads, lines), strict=True):
        assert found_names(row["attributes"]) == line["attributes"]
        assert ("hat" in line["attributes"]) == (line["prob:hat"] > 0.3)
        assert ("bag" in line["attributes"]) == (line["prob:bag"] > 0.8)
        yes = line["prob:hat"]
        hat = ("yes", yes) if yes > 0.3 else ("no", 1 - yes)
        assert (line["value:hat"], line["confidence:hat"]) == hat
        assert f"colour={line['value:colour']}" in line["attributes"]
        assert line["confidence:colour"] == line[f"prob:colour={line['value:colour']}"]
        assert (line["decision"], line["decision:bag"]) == (None, None)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["model", "photoz", "--out", "p.csv"], "no such file or folder: 'photoz'"),
        (["model", "model", "--out", "p.csv"], "no image is there"),
        (["model", "model/model.json", "--out", "p.csv"], "None of the images could be read"),
        (["photos", "photos", "--out", "p.csv"], "photos is not a model folder"),
        (["model", "photos", "--pool", "track"], "need --boxes"),
        (["model", "photos", "--address", "head:6379"], "Add --engine ray"),
        (["model", "photos", "--out", "photos/00.jpg"], "ends in .csv, .jsonl or .parquet"),
    ],
)
def test_a_mistake_is_named_and_an_earlier_output_stays(images, args, message):
    Path("p.csv").write_text("earlier")
    result = run(*args)
    assert (result.exit_code, Path("p.csv").read_text()) == (1, "earlier")
    assert not list(Path().glob(".*"))
    assert message in result.stderr


def test_trains_own_folder_answers_with_the_thresholds_of_its_release(images):
    write_model(Path("artifacts/model"), images, decisions=None)
    write_model(Path("artifacts/release"), images)
    assert Predictor("artifacts/model").thresholds == {"hat": 0.3, "bag": 0.8}
    write_model(Path("artifacts/model"), images[:3], decisions=None)  # trained again since
    assert Predictor("artifacts/model").thresholds == {"hat": 0.5, "bag": 0.5}


def test_a_model_that_was_never_evaluated_says_so(images):
    assert "default thresholds" not in run("model", "photos").stderr
    result = run(str(write_model(Path("plain"), images, decisions=None)), "photos")
    assert "default thresholds" in result.stderr
    assert len(result.stdout.splitlines()) == 1 + len(images)


def test_a_path_bytes_and_an_array_give_one_prediction(images):
    predictor, file = Predictor("model", batch_size=2), images[3]
    first, bad, *rest = predictor.predict_many(
        [file, b"x", file.read_bytes(), np.array(Image.open(file))], channels="rgb"
    )
    assert (first.image, bad.label) == (str(file), None)
    assert "not a JPEG" in bad.error
    for one in (*rest, predictor.predict(str(file))):
        assert one.class_probabilities == pytest.approx(first.class_probabilities, abs=1e-4)
    assert predictor.thresholds == {"hat": 0.3, "bag": 0.8}
    with pytest.raises(UserError, match="must be uint8"):
        predictor.predict(np.zeros((3, 8, 8), np.float32), channels="rgb")
    with pytest.raises(UserError, match=r"absent\.jpg"):
        predictor.predict("absent.jpg")


def test_an_array_must_say_the_order_of_its_channels(images):
    predictor, bgr = Predictor("model"), cv2.imread(str(images[3]))
    assert predictor.predict(bgr, channels="bgr") == predictor.predict(images[3].read_bytes())
    assert predictor.predict(bgr, channels="rgb") != predictor.predict(images[3].read_bytes())
    with pytest.raises(UserError, match='channels="bgr"'):
        predictor.predict(bgr)
    with pytest.raises(UserError, match='channels="bgr"'):
        list(predictor.predict_many([bgr], channels="BGRA"))


def test_a_pil_image_is_read_as_its_file_is(images):
    predictor, photo, exif = Predictor("model"), Image.open(images[3]), Image.Exif()
    exif[0x0112] = 6
    clear = photo.convert("RGBA")
    clear.putalpha(photo.getchannel("R"))
    deep = Image.fromarray(np.array(photo.convert("L")).astype(np.uint16) * 257)
    kinds = {"a.png": clear, "b.png": photo.convert("P"), "c.png": deep}
    kinds |= {"d.tif": photo.convert("CMYK"), "e.jpg": photo, "f.jpg": photo.convert("CMYK")}
    for name, image in kinds.items():
        image.save(name, exif=exif)
        wanted = predictor.predict(Path(name).read_bytes())
        with Image.open(io.BytesIO(Path(name).read_bytes())) as opened:
            assert predictor.predict(opened) == wanted, name
            opened.load()
            for one in map(predictor.predict, (opened, ImageOps.exif_transpose(opened))):
                assert one.logits == pytest.approx(wanted.logits, abs=0.1), name


@pytest.mark.slow
def test_the_public_class_works_beside_a_programs_own_trainer_module(images):
    Path("trainer.py").write_text("MINE = 'mine'")
    program = """
import pickle, oarlock
one = oarlock.Predictor("model").predict("photos/00.jpg")
import trainer
assert isinstance(pickle.loads(pickle.dumps(one)), oarlock.Prediction)
try:
    oarlock.Predictor("photos")
except oarlock.UserError:
    print(trainer.MINE, one.label)
"""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONUTF8": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, encoding="utf-8")
    assert printed == f"mine {Predictor('model').predict(images[0]).label}\n"


HOST = """
import builtins, os, cv2, PIL.Image
def settings():
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
    return [*map(os.getenv, names), cv2.getNumThreads(), PIL.Image.MAX_IMAGE_PIXELS]
cv2.setNumThreads(3)
before = settings()
import oarlock
predictor = oarlock.Predictor("model")
predictor.predict("photos/00.jpg")
assert settings() == before, (settings(), before)
assert predictor.predict.__builtins__["__import__"] is builtins.__import__
"""


@pytest.mark.slow
@pytest.mark.parametrize("threads", [{}, {"OMP_NUM_THREADS": "3"}])
def test_a_predictor_leaves_its_hosts_settings_and_ignores_the_working_folders_code(
    images, threads
):
    for name in ("dvc.yaml", "stages/check.py", "trainer/core/pack_format.py"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("raise SystemExit(1)")
    env = {name: value for name, value in environment().items() if "_THREADS" not in name}
    subprocess.run([sys.executable, "-c", HOST], env=env | threads, check=True)


def test_predict_passes_over_the_thumbnails_that_prepare_does(images):
    Path("photos/@eaDir").mkdir()
    Path("photos/@eaDir/thumb.jpg").write_bytes(images[0].read_bytes())
    assert find_images(["photos"]).images == [f"photos/{file.name}" for file in images]


def test_a_folder_that_does_not_open_gets_a_row_too(images, monkeypatch):
    Path("photos/locked").mkdir()
    scandir = os.scandir

    def refusing(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    run("model", "photos", "--out", "p.csv")
    errors = {Path(row["image"]).name: row["error"] for row in rows_of("p.csv") if row["error"]}
    assert errors == {"locked": "Permission denied"}
