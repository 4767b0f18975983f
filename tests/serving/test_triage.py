"""Accept, review or reject, from evaluate to predict and the report."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.report.test_report_page import AWKWARD, report
from tests.support.commands import run
from tests.support.made_data import picture
from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
from trainer.core.labels import LabelSpace
from trainer.evaluation.config import EvaluateParams
from trainer.evaluation.job import run_evaluation
from trainer.runtime.config import RuntimeParams
from trainer.serving.predictor import Predictor

STRANGERS = [picture(seed) for seed in range(20)]


def read(file):
    return json.loads(Path(file).read_bytes())


def test_evaluates_figures_are_those_of_predicts_decisions(project):
    answers = list(
        Predictor("artifacts/release").predict_many(f"photos/{n}.png" for n in range(156, 186))
    )
    decisions = np.array([one.decision for one in answers])
    right = np.array(
        [one.label == ("red", "green", "blue")[n % 3] for n, one in enumerate(answers)]
    )
    right[0] = answers[0].label == "blue"
    scores = read("metrics/eval.json")["test"]
    wanted = {
        "coverage": (decisions == "accept").mean(),
        "precision": right[decisions == "accept"].mean(),
    }
    assert scores["accept"] == pytest.approx(
        {key: 100 * one for key, one in wanted.items()}, abs=1e-3
    )
    assert scores["reject"]["share"] == pytest.approx(
        100 * (decisions == "reject").mean(), abs=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "paddle"])
def test_an_export_decides_as_the_release_does_and_rejects_strangers(project, kind):
    pytest.importorskip("paddle2onnx")
    assert "images in " in run("export", "artifacts/release", "--format", kind, "--out", "out")
    images = [*sorted(Path("photos").glob("*.png")), *STRANGERS]
    release, export = (
        [(one.decision, *one.decisions.values()) for one in Predictor(model).predict_many(images)]
        for model in ("artifacts/release", "out")
    )
    assert export == release
    assert set(np.ravel(release[:-20])) == {"accept", "review", "reject"}
    assert release[-20:].count(("reject",) * 3) >= 18


def test_a_release_without_its_reject_file_is_refused(project):
    Path("artifacts/release/reject.safetensors").unlink()
    assert "lacks reject.safetensors" in run("predict", "artifacts/release", "photos", ok=False)


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    labels = made_labels(MIXED, 300, rng)
    return MIXED, labels, made_logits(MIXED, labels, rng, 3)


def thresholds(*case):
    scores = evaluate(*case, accept={"precision": 0.9}, resamples=100)
    return read("artifacts/release/model.json")["decisions"]["accept"], scores["test"]["accept"]


def test_the_thresholds_come_from_val_alone(case):
    splits = np.repeat([1, 2], [250, 50])
    before, reached = thresholds(*case, splits)
    case[1][250:, 0] = (case[1][250:, 0] + 1) % 6
    after, spoilt = thresholds(*case, splits)
    assert after == before and before["label"] is not None
    assert reached["precision"] > 85 and spoilt["precision"] < 15


@pytest.mark.parametrize("val", [0, 28])
def test_a_small_val_accepts_nothing_and_says_how_many_it_needs(case, val, capsys):
    accept, reached = thresholds(*case, np.repeat([1, 2], [val, 300 - val]))
    assert {accept["label"], *accept["attributes"].values()} == {None}
    assert reached == {"coverage": 0}
    assert "needs 29 labelled images" in capsys.readouterr().out


def test_a_val_of_few_groups_accepts_nothing_and_says_how_many_groups_it_needs(case, capsys):
    splits, groups = np.repeat([1, 2], [250, 50]), np.arange(300) // 25
    accept, _ = thresholds(*case, splits, None, groups)
    assert {accept["label"], *accept["attributes"].values()} == {None}
    assert re.search(r"needs 29 labelled groups .* class \(has 10\)", capsys.readouterr().out)


def test_coverage_and_precision_leave_out_unknown_labels(case):
    labels = np.array([0] * 40 + [0, 1, -1, 0, 0])[:, None]
    logits = np.array([[5.0, 0]] * 43 + [[1, 0]] * 2)
    _, reached = thresholds(LabelSpace(("a", "b")), labels, logits, np.repeat([1, 2], [40, 5]))
    assert reached == {"coverage": 50, "precision": 50}


def test_with_no_precision_asked_for_predict_accepts_nothing(project):
    shutil.rmtree("artifacts/release")
    assert {one.decision for one in Predictor("artifacts/model").predict_many(STRANGERS)} == {None}
    run_evaluation(EvaluateParams(resamples=100), RuntimeParams())
    answers = Predictor("artifacts/release").predict_many(["photos/0.png", *STRANGERS])
    assert {word for one in answers for word in (one.decision, *one.decisions.values())} == {
        None,
        "reject",
    }


def test_the_report_draws_precision_against_coverage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, _ = report(AWKWARD, accept={"precision": 0.6})
    section = page.split('<section id="decisions">')[1].split("</section>")[0]
    reached = read("metrics/eval.json")["test"]["accept"]
    assert "Precision against coverage" in section and "&lt;/table&gt;" in section
    assert all(f"{value:.1f}<" in section for value in reached.values()) and len(reached) == 2
