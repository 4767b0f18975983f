import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, log_loss

from tests.support.internals import read_predictions
from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.core.params import flatten
from trainer.data.pack import Pack
from trainer.evaluation.calibration import calibration, fit_decisions, fit_threshold
from trainer.evaluation.config import EvaluateParams
from trainer.evaluation.job import run_evaluation
from trainer.inference.decisions import Decisions
from trainer.metrics.predictions import read_trained, was_trained_on
from trainer.models.model_folder import read_model_config
from trainer.runtime.config import RuntimeParams

ROOT = Path(__file__).parents[2]
TUNED = {"threshold": "tuned", "temperature": "tuned", "resamples": 100}
PLUGIN = """
from os.path import join

def recall(outcome, attribute):
    i = outcome.space.attribute_names.index(attribute)
    return 100 * outcome.found[outcome.truth[:, i] == 1, i].mean()

def sureness(outcome):
    return outcome.class_probability[range(len(outcome.label)), outcome.predicted].mean()

def nothing(outcome):
    return None

def always(probabilities, space, attribute, value=1.0):
    probabilities[:, len(space.classes) + space.attribute_names.index(attribute)] = value
    return probabilities

def first_row(probabilities, space):
    return probabilities[0]
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    labels = made_labels(MIXED, 150, rng)
    return MIXED, labels, made_logits(MIXED, labels, rng), np.arange(150) % 3


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    import plugins.evaluate

    Path("mine.py").write_text(PLUGIN)
    monkeypatch.setattr(plugins.evaluate, "__path__", [str(tmp_path)])
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda name, **args: {"type": f"plugins.evaluate.mine:{name}", "args": args}
    sys.modules.pop("plugins.evaluate.mine", None)


def saved(split="test"):
    return read_predictions(Path(f"artifacts/eval/{split}.parquet").read_bytes(), split)


def outputs():
    folders = ("artifacts/eval", "artifacts/release", "metrics")
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*.*")}


def train_and_evaluate(trial, pack, **params):
    model = trial(pack=pack).run()
    shutil.rmtree("artifacts", ignore_errors=True)
    shutil.copytree(pack, "artifacts/data")
    shutil.copytree(model.folder / "model", "artifacts/model")
    run_evaluation(EvaluateParams(**params), RuntimeParams())
    return model, json.loads(Path("metrics/eval.json").read_bytes())


def test_each_image_counts_once_whatever_the_batch_size(trial, tiny_pack):
    model, scores = train_and_evaluate(trial, tiny_pack, batch_size=20)  # batches of 20 and 1
    pack = Pack(tiny_pack)
    assert saved().names == [pack.names[row] for row in pack.rows("test")]
    assert scores["val"]["acc1"] == model.metrics()["val"]["acc1"]
    run_evaluation(EvaluateParams(batch_size=64), RuntimeParams())
    whole = json.loads(Path("metrics/eval.json").read_bytes())
    assert flatten(scores["test"]) == pytest.approx(flatten(whole["test"]), abs=1e-5)
    assert whole["test"]["n"] == 21


def test_test_labels_change_no_threshold_temperature_or_chosen_epoch(trial, tiny_pack, tmp_path):
    relabelled = shutil.copytree(tiny_pack, tmp_path / "relabelled")
    pack = Pack(relabelled)
    rows = pack.rows("test")
    pack.labels[rows] = made_labels(pack.space, len(rows), np.random.default_rng(0))
    np.save(relabelled / "labels.npy", pack.labels)
    runs = []
    for folder in (tiny_pack, relabelled):
        model, scores = train_and_evaluate(trial, folder, **TUNED)
        release = {path.name: path.read_bytes() for path in Path("artifacts/release").iterdir()}
        runs.append((release, model.metrics()["best_epoch"], scores["val"], scores["test"]))
    assert runs[0][:3] == runs[1][:3]
    assert runs[0][3] != runs[1][3]


def test_val_labels_move_the_tuned_settings_and_test_labels_do_not(case):
    space, labels, logits, splits = case
    others, found = made_labels(space, len(labels), np.random.default_rng(1)), []
    for relabelled in (None, 2, 1):
        mixed = np.where((splits == relabelled)[:, None], others, labels)
        evaluate(space, mixed, logits, splits, **TUNED, tune_for="f1")
        found.append(read_model_config(Path("artifacts/release")).decisions)
    assert found[0] == found[1]
    assert all(found[0][key] != found[2][key] for key in ("thresholds", "temperature"))


def test_a_val_with_no_mistake_leaves_the_temperature_alone(capsys):
    space = LabelSpace(("a", "b"))
    decisions = fit_decisions(space, EvaluateParams(), np.array([[0], [1]]), 3 * np.eye(2))
    assert decisions.to_json(space)["temperature"] == {"label": 1}
    assert "too few mistakes" in capsys.readouterr().out


def test_the_release_alone_repeats_the_probabilities_and_thresholds(case, plugin):
    evaluate(*case, **TUNED, postprocess=plugin("always", attribute="bag", value=0.25))
    decisions, test = Decisions.of(read_model_config(Path("artifacts/release"))), saved()
    assert np.array_equal(decisions.probabilities(MIXED, test.logits), test.probabilities)
    assert np.array_equal(decisions.thresholds, test.thresholds)
    assert set(test.probabilities[:, -1]) == {0.25}
    scaled = test.logits[:, :6] / decisions.temperature["label"]
    assert test.probabilities[:, :6] == pytest.approx(softmax(scaled, 1), 1e-5)


def test_the_same_inputs_give_the_same_bytes(case):
    evaluate(*case, **TUNED)
    first = outputs()
    evaluate(*case, **TUNED)
    assert outputs() == first


def test_intervals_stay_out_of_the_metrics_file(case):
    scores = flatten(evaluate(*case)["test"])
    details = json.loads(Path("artifacts/eval/details.json").read_bytes())["splits"]["test"]
    keys = [key for key in scores if not key.endswith("baseline")]
    assert keys == ["n", "loss", *details["intervals"]]
    for name, ends in details["intervals"].items():
        assert ends["low"] <= scores[name] <= ends["high"]


def test_a_subset_scores_like_data_with_those_attributes_alone(case):
    _, labels, logits, splits = case
    limited = evaluate(*case, attributes=["bag", "colour"], threshold="tuned", temperature=1)
    assert saved().space == MIXED
    space = LabelSpace(MIXED.classes, MIXED.attributes[1:])
    alone = np.delete(labels, 1, axis=1), np.delete(logits, 6, axis=1)
    assert limited == evaluate(space, *alone, splits, threshold="tuned", temperature=1)


@settings(max_examples=20)
@given(st.integers(0, 2**31), st.sampled_from(["ma", "f1"]))
def test_no_threshold_beats_the_tuned_one(seed, goal):
    rng = np.random.default_rng(seed)
    truth, chance = np.array([0, 1, *rng.integers(-1, 2, 12)]), rng.integers(0, 6, 14) / 5
    score, known = {"ma": balanced_accuracy_score, "f1": f1_score}[goal], truth >= 0
    cuts = [fit_threshold(truth, chance, goal), *np.unique([0, *chance])]
    tuned, *others = (score(truth[known], chance[known] > cut) for cut in cuts)
    assert tuned >= max(others) - 1e-12


def test_an_attribute_with_no_positive_on_val_keeps_the_default_and_is_named(case, capsys):
    space, labels, logits, splits = case
    labels[splits == 1, 1] = 0
    evaluate(space, labels, logits, splits, threshold="tuned", tune_for="f1")
    assert saved().thresholds[0] == 0.5
    assert "0.5 stays for: hat." in capsys.readouterr().out


def test_ma_is_tuned_on_val_only_with_enough_cases_and_else_at_trains_rate():
    space, rng = LabelSpace((), (Attribute("rare"), Attribute("common"))), np.random.default_rng(0)
    rows = np.arange(400)
    labels = np.column_stack([rows * 0 - 1, rows % 10 == 0, rows % 2]).astype(np.int32)
    logits = made_logits(space, labels, rng)
    evaluate(space, labels, logits, rows // 200, **TUNED)
    val = read_model_config(Path("artifacts/release")).decisions["thresholds"]
    best = fit_threshold(labels[200:, 2], saved("val").probability[:, 1], "ma")
    assert val == pytest.approx({"rare": 0.1, "common": best}, abs=1e-6)


def test_by_default_the_temperature_undoes_a_known_overconfidence():
    rng, space = np.random.default_rng(0), LabelSpace(tuple("abc"), (Attribute("hat"),))
    honest = 2 * rng.normal(size=(8000, 4))
    label = (honest[:, :3] + rng.gumbel(size=(8000, 3))).argmax(axis=1)
    labels = np.column_stack([label, rng.random(8000) < expit(honest[:, 3])])
    found = fit_decisions(space, EvaluateParams(), labels, honest * [3, 3, 3, 0.5]).temperature
    assert found == pytest.approx({"label": 3, "binary": 0.5}, rel=0.05)


def test_the_loss_is_that_of_the_tempered_logits(case):
    space, (_, labels, logits, _) = LabelSpace(MIXED.classes), case
    scores = evaluate(space, labels[:, :1], logits[:, :6], 2, temperature=2.0)["test"]
    expected = log_loss(labels[:, 0], softmax(logits[:, :6] / 2, axis=1))
    assert scores["loss"] == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 2**31))
def test_calibration_agrees_with_sklearn(seed):
    rng = np.random.default_rng(seed)
    stated = rng.random(60)
    came_true = rng.random(60) < stated**2
    observed, said = calibration_curve(came_true, stated, n_bins=15)
    cells = np.histogram(stated, 15, (0, 1))[0]
    expected = np.average(np.abs(observed - said), weights=cells[cells > 0])
    space, labels = LabelSpace((), (Attribute("hat"),)), np.c_[[-1] * 60, came_true]
    found = calibration(space, labels, logit(stated)[:, None], Decisions(np.array([0.5])))
    assert found["binary"]["ece"] == pytest.approx(100 * expected, abs=1e-4)


def test_a_users_metric_stands_beside_the_others(case, plugin):
    _, labels, logits, splits = case
    metrics = {"hats": plugin("recall", attribute="hat"), "sure": plugin("sureness")}
    scores = evaluate(*case, metrics=metrics, temperature=1)
    expected = 100 * np.mean(logits[(splits == 2) & (labels[:, 1] == 1), 6] > 0)
    assert scores["test"]["hats"] == round(expected, 4)
    sure = softmax(logits[splits == 2, :6], axis=1).max(axis=1).mean()
    assert scores["test"]["sure"] == pytest.approx(sure, abs=1e-4)


def test_mistakes_name_their_key_and_write_nothing(case, plugin):
    for params, message in [
        ({"attributes": ["hats"]}, "evaluate.attributes.*Did you mean 'hat'"),
        ({"metrics": {"x": plugin("nothing")}}, "evaluate.metrics.x.*gave None"),
        ({"metrics": {"x": plugin("recall", atribute="hat")}}, "evaluate.metrics.x.args"),
        ({"metrics": {"acc1": plugin("nothing")}}, "'acc1' is taken"),
        ({"postprocess": plugin("first_row")}, r"shape that it was given, \[50, 11\]"),
        ({"postprocess": plugin("always", attribute="hat", value=2)}, "not a probability"),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate(*case, **params)
    assert not outputs()


def test_a_release_that_rejects_has_a_checksum_of_every_file(trial, tiny_pack):
    _, scores = train_and_evaluate(trial, tiny_pack, resamples=100, reject=0.2)
    release = Path("artifacts/release")
    assert read_model_config(release).decisions["reject"]["share"] == 0.2
    assert 0 < scores["val"]["reject"]["share"] <= 20 and "accept" not in scores["val"]
    lines = (release / "model.sha256").read_text().splitlines()
    names = {path.name for path in release.iterdir()} - {"model.sha256"}
    assert {line.split()[1] for line in lines} == names >= {"reject.safetensors"}


def test_the_defaults_reject_nothing_with_a_small_val_and_need_none(trial, tiny_pack, capsys):
    train_and_evaluate(trial, tiny_pack, resamples=100)
    assert read_model_config(Path("artifacts/release")).decisions["reject"] is None
    assert "0.02 needs 49 val images" in capsys.readouterr().out
    index = np.load("artifacts/data/index.npy")
    index["split"][index["split"] == 1] = 2
    np.save("artifacts/data/index.npy", index)
    run_evaluation(EvaluateParams(resamples=100), RuntimeParams())
    decisions = read_model_config(Path("artifacts/release")).decisions
    assert decisions["reject"] is None and set(decisions["temperature"].values()) == {1}


def test_tuning_thresholds_with_no_val_is_refused(case):
    with pytest.raises(UserError, match=r"evaluate.threshold.*val is empty"):
        evaluate(*case[:3], 2, threshold="tuned")


def test_outputs_that_are_not_finite_name_the_image(case):
    case[2][5, 0] = np.nan
    with pytest.raises(UserError, match=r"not finite for 5.jpg"):
        evaluate(*case)


def test_a_model_folder_cannot_name_code_outside_the_plugins(case, plugin):
    evaluate(*case)
    card = read_model_config(Path("artifacts/release"))
    for name in ("numpy:add", "trainer.core.errors:listed", plugin("join")["type"]):
        decisions = card.decisions | {"postprocess": {"type": name, "args": {}}}
        with pytest.raises(UserError, match="not the project's own code"):
            Decisions.of(replace(card, decisions=decisions))


def confusion_rows():
    lines = Path("metrics/plots/confusion.csv").read_text("utf-8").splitlines()
    return [tuple(row) for row in csv.reader(lines[1:])]


def test_with_no_classes_and_no_test_the_confusion_is_of_attributes_on_val():
    space = LabelSpace((), (Attribute("hat"),))
    labels, logits = np.array([[-1, 1], [-1, 1], [-1, 0]]), np.array([[1.0], [2.0], [3.0]])
    assert list(evaluate(space, labels, logits, 1)) == ["val"]
    assert confusion_rows() == [("val", "hat: yes", "yes", "2"), ("val", "hat: no", "yes", "1")]


def test_a_class_that_is_never_predicted_keeps_its_place_in_the_plot():
    evaluate(LabelSpace(("a", "b", "unseen")), np.array([[0], [1]]), np.eye(3)[[1, 1]], 2)
    assert [row[1:] for row in confusion_rows()] == [
        ("a", "a", "0"),
        ("a", "b", "1"),
        ("b", "b", "1"),
    ]


@pytest.mark.slow
def test_dvc_plots_the_confusion_even_with_nothing_to_score(case):
    assert evaluate(*case[:3], 0) == {}
    shutil.copy(ROOT / "stages/confusion.vl.json", ".")
    dvc = [sys.executable, "-m", "dvc"]
    subprocess.run([*dvc, "init", "-q", "--no-scm"], check=True)
    show = ["plots", "show", "metrics/plots/confusion.csv", "-t", "confusion.vl.json"]
    spec = json.loads(subprocess.check_output([*dvc, *show, "--show-vega"]))
    assert [(row["count"], row["rev"]) for row in spec["data"]["values"]] == [("0", "workspace")]


def test_the_class_and_each_many_valued_column_have_their_accuracy(case):
    _, labels, logits, splits = case
    space = LabelSpace(
        MIXED.classes, (Attribute("hat"), Attribute("top.colour", tuple("rgb")), Attribute("bag"))
    )
    scores = evaluate(space, labels, logits, splits, resamples=100)["test"]
    known = (splits == 2) & (labels[:, 2] >= 0)
    colour = 100 * accuracy_score(labels[known, 2], logits[known, 7:10].argmax(axis=1))
    found = {name: column["acc"] for name, column in scores["columns"].items()}
    assert list(found) == ["label", "top_colour", "hat", "bag"]
    assert (found["label"], found["top_colour"]) == (scores["acc1"], round(colour, 4))


def test_slices_come_weakest_first_and_a_perfect_one_keeps_a_wide_interval(case, capsys):
    space, labels, logits, _ = case
    cameras = np.array(["good"] * 5 + ["", "old\x1b[2J"] * 72 + ["good"])
    logits[cameras == "good", :6] = np.eye(6)[labels[cameras == "good", 0]]
    logits[cameras == "old\x1b[2J", :6] *= -1
    evaluate(space, labels, logits, 2, slices={"camera": cameras.tolist()})
    details = json.loads(Path("artifacts/eval/details.json").read_bytes())
    rows = details["splits"]["test"]["slices"]["camera"]["values"]
    assert [row["value"] for row in rows] == ["old\x1b[2J", "", "good"]
    for row in rows:
        right = (logits[:, :6].argmax(axis=1) == labels[:, 0])[cameras == row["value"]]
        low, high = binomtest(right.sum(), len(right)).proportion_ci(method="exact")
        expected = {"score": 100 * right.mean(), "low": 100 * low, "high": 100 * high}
        slack = 3 if 0 < right.mean() < 1 else 0.01  # elsewhere the bootstrap gives it
        assert row["scores"]["acc1"] == pytest.approx(expected, abs=slack)
    assert "Weakest camera: old\\x1b[2J, n = 72" in capsys.readouterr().out
    assert saved().slices == {"camera": cameras.tolist()}


def test_the_stored_digests_tell_training_images_from_the_others(case):
    evaluate(*case, resamples=100)
    digests = Pack(Path("artifacts/data")).image_digests
    trained = read_trained(Path("artifacts/eval/trained.parquet").read_bytes(), "trained")
    assert np.array_equal(was_trained_on(digests, trained), case[3] == 0)
    assert np.array_equal(saved().digests, digests[case[3] == 2])


@pytest.mark.slow
def test_a_class_name_cannot_leave_the_script_of_dvc_plots():
    names = ("</script><script>alert(1)</script>", "<!--<script>", "\x1b[31m", "<18")
    evaluate(LabelSpace(names), np.arange(4)[:, None], np.eye(4), 2, resamples=100)
    shutil.copy(ROOT / "stages/confusion.vl.json", ".")
    dvc = [sys.executable, "-m", "dvc"]
    subprocess.run([*dvc, "init", "-q", "--no-scm"], check=True)
    show = ["plots", "show", "metrics/plots/confusion.csv", "-t", "confusion.vl.json"]
    subprocess.run([*dvc, *show], check=True)
    body = Path("dvc_plots/index.html").read_text().partition("<body>")[2]
    assert (body.count("<script"), body.count("</script"), body.count("<!--")) == (1, 1, 0)
    shown = [row[1].replace("\N{WORD JOINER}", "") for row in confusion_rows()]
    assert shown == [*names[:2], "\\x1b[31m", "<18"]
