"""A student that learns from a teacher's probabilities."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from scipy.special import expit, rel_entr, softmax

from trainer.commands.doctor.trial import DATA, StopAfter, Trial, make_photos
from trainer.core.errors import Interrupted, UserError
from trainer.core.labels import UNKNOWN, Attribute, LabelSpace
from trainer.core.params import parse_section
from trainer.data.loader import Batch
from trainer.data.pack import Pack
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
from trainer.models.model_folder import (
    TRAINED_ON_FILE,
    read_model_config,
    read_trained_on,
    write_model_config,
)
from trainer.training.config import DistillParams, LossParams, TrainParams
from trainer.training.distillation import Distillation, open_teacher
from trainer.training.objective import Objective

SPACE = LabelSpace(tuple("xyz"), (Attribute("a"), Attribute("c", ("r", "g")), Attribute("b")))
TEACHER = Path("data/weights/teacher")
TAUGHT = {"distill": {"teacher": TEACHER.as_posix()}}


@pytest.fixture(scope="module")
def trained(tiny_pack, tmp_path_factory):
    train = {"threads": 1, "epochs": 8, "augment": {}}
    return Trial(tiny_pack, tmp_path_factory.mktemp("teacher"), train).run()


@pytest.fixture
def teacher(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained.folder / "model", TEACHER)


def repacked(edit, **data):
    """The teacher's photos, with each row of the label file passed through `edit`."""
    make_photos(Path("photos"))
    header, *rows = Path("photos/labels.csv").read_text().splitlines()
    rows = [",".join(edit(number, row.split(","))) for number, row in enumerate(rows)]
    Path("photos/labels.csv").write_text("\n".join([header, *rows]))
    prepare(DataParams(path="photos", **DATA | data), Path("pack"), Path("data.json"))
    return Path("pack").resolve()


def distill_term(logits, batch, taught=(0, 1, 2, 3), temperature=1.0, images=None):
    term = Distillation(DistillParams(temperature=temperature), SPACE, taught)
    objective = Objective(LossParams(), SPACE, batch.labels, distillation=term)
    counts = objective.labelled(np.full((images or len(logits), 4), UNKNOWN))
    targets = paddle.to_tensor(objective.targets(batch, counts))
    terms = objective.terms([paddle.to_tensor(logits, "float32")], targets)
    return dict(zip(objective.names, terms.tolist(), strict=True))["distill"]


def distributions(logits):
    """The class, a, c and b."""
    a, b = (np.column_stack([expit(logits[:, i]), expit(-logits[:, i])]) for i in (3, 6))
    return [softmax(logits[:, :3], axis=1), a, softmax(logits[:, 4:6], axis=1), b]


@pytest.mark.parametrize(("taught", "temperature"), [((0, 1, 2, 3), 1), ((0, 3), 4), ((1, 2), 2)])
def test_the_term_is_the_mean_kl_divergence_over_unlabelled_images_too(taught, temperature):
    own, theirs = np.random.default_rng(0).normal(0, 3, (2, 5, SPACE.width))
    p, q = distributions(theirs / temperature), distributions(own / temperature)
    expected = temperature**2 * sum(rel_entr(p[i], q[i]).sum() for i in taught) / 5
    batch = Batch(own, np.full((5, 4), UNKNOWN), teacher=theirs)
    assert distill_term(own, batch, taught, temperature) == pytest.approx(expected, rel=1e-5)
    half = distill_term(own, batch, taught, temperature, images=10)
    assert half == pytest.approx(expected / 2, rel=1e-5)


def test_under_mixup_the_teachers_answers_are_mixed_as_the_images_are():
    own, theirs = np.random.default_rng(0).normal(0, 3, (2, 2, SPACE.width))
    labels = np.full((2, 4), UNKNOWN)
    batch = Batch(own, labels, np.array([1, 0]), np.array([0.8, 0.8]), theirs)
    pairs = zip(distributions(theirs), distributions(own), strict=True)
    expected = sum(rel_entr(0.8 * p + 0.2 * p[::-1], q).sum() for p, q in pairs) / 2
    assert distill_term(own, batch) == pytest.approx(expected, rel=1e-5)


def test_a_student_learns_from_photos_that_have_no_label(trial, teacher, trained):
    pack = repacked(lambda n, row: [*row[:2], "", "", ""] if 6 <= n < 70 else row)
    silent = {name: {"weight": 0.0} for name in ("label", "binary", "many_valued")}
    val = trial(pack=pack, epochs=8, loss=silent, augment={}, **TAUGHT).run().metrics()["val"]
    assert val["acc1"] >= 95 and val["ma"] >= 85


def test_a_stopped_student_ends_with_the_same_bytes(trial, teacher):
    train = TAUGHT | {"augment": {"flip": 0.5, "mixup": 0.4}}
    broken = trial(**train)
    for looks in (3, 9):
        with pytest.raises(Interrupted):
            broken.run(StopAfter(looks))
    assert broken.run().outputs() == trial(**train).run().outputs()


def test_another_teacher_of_the_same_name_starts_the_run_afresh(trial, teacher, capsys):
    student = trial(**TAUGHT)
    with pytest.raises(Interrupted):
        student.run(StopAfter(3))
    shutil.copytree(trial(epochs=1).run().folder / "model", teacher, dirs_exist_ok=True)
    student.run()
    assert "Resuming" not in capsys.readouterr().out


EARLIER_MODELS = [
    TAUGHT,
    {"model": {"pretrained": TEACHER.as_posix()}},
    {"model": {"pretrained": f"{TEACHER.as_posix()}/weights.safetensors"}},
]


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_teacher_or_start_that_trained_on_held_out_images_is_refused(trial, teacher, split):
    pack = repacked(
        lambda n, row: [row[0], split, *row[2:]] if n in (4, 5) else row, pack={"size": 256}
    )
    for params in EARLIER_MODELS:
        with pytest.raises(UserError, match=r"trained on 2 of the val and test images: 4\.png"):
            trial(pack=pack, **params).run()


def test_a_teacher_with_no_record_of_its_images_says_so(teacher, tiny_pack):
    config = read_model_config(teacher)
    (teacher / TRAINED_ON_FILE).unlink()
    write_model_config(teacher, config)
    assert "no record of its training images" in open_teacher(teacher, Pack(tiny_pack)).notes[0]


def test_a_model_counts_what_its_teacher_or_start_saw_as_seen(trial, teacher):
    pack = repacked(lambda n, row: row if n >= 9 else [])
    assert len(Pack(pack).rows("train")) == 61
    for params in EARLIER_MODELS:
        later = trial(pack=pack, epochs=1, **params).run()
        assert np.array_equal(read_trained_on(later.folder / "model"), read_trained_on(teacher))


def test_resume_from_refuses_a_change_of_teacher(trial, teacher):
    student = trial(**TAUGHT)
    with pytest.raises(Interrupted):
        student.run(StopAfter(3))
    (folder,) = student.folder.glob("runs/*-1")
    student.train |= {"distill": {}, "resume_from": f"runs/{folder.name}"}
    with pytest.raises(UserError, match=r"had other train\.distill\.teacher \(was 'data"):
        student.run()


def test_a_teacher_whose_outputs_cannot_fit_is_refused(trial, teacher, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000))
    with pytest.raises(UserError, match="7 outputs for each of 70 training images needs over"):
        trial(**TAUGHT).run()


def test_outputs_are_matched_by_name_and_take_the_releases_temperature(teacher):
    config = read_model_config(teacher)
    space = LabelSpace(config.space.classes, (Attribute("dark"), config.space.attributes[1]))
    decisions = {"temperature": {"label": 2.0, "binary": 3.0, "many_valued": 4.0}}
    write_model_config(teacher, replace(config, space=space, decisions=decisions))
    pack = repacked(
        lambda _, row: [cell.replace("blue", "red") for cell in row],
        attributes=["stripe", "bright"],
    )
    found = open_teacher(teacher, Pack(pack))  # it has blue, green, red, dark, and three stripes
    assert (found.taught, found.sources[:5].tolist()) == ([0, 1], [1, 2, 4, 5, 6])
    assert found.divisors[:5].tolist() == [2, 2, 4, 4, 4]
    assert "does not know bright" in found.notes[0]


def test_a_teacher_that_lacks_a_class_is_refused(teacher):
    pack = repacked(lambda _, row: [cell.replace("blue", "teal") for cell in row])
    with pytest.raises(UserError, match=r"for the class, .* does not know teal"):
        open_teacher(teacher, Pack(pack))


def test_a_teacher_must_be_a_model_folder_that_dvc_watches(tiny_pack, tmp_path):
    with pytest.raises(UserError, match="is not a model folder"):
        open_teacher(tmp_path, Pack(tiny_pack))
    with pytest.raises(UserError, match=r"distill\.teacher: 'artifacts/release' is not under data"):
        train = {"lr": 0.1, "distill": {"teacher": "artifacts/release"}}
        parse_section({"train": train}, "train", TrainParams)
