from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.commands import run
from trainer.commands.main import main
from trainer.core.labels import NO_GROUP, UNKNOWN, Attribute, LabelSpace
from trainer.inference.drift import (
    DRIFT_FILE,
    Drift,
    DriftReference,
    measure_drift,
    reference_sample,
    two_sample_test,
)
from trainer.metrics.answers import Answers
from trainer.metrics.predictions import Predictions
from trainer.models.model_folder import read_model_config, write_model_config


def cloud(rng, count, foreign=0):
    """Features around one direction, the first `foreign` of them around another."""
    points = rng.normal(size=(count, 16))
    points[foreign:, 0] += 8
    points[:foreign, 1] += 8
    return points


def test_p_values_are_uniform_where_nothing_changed():
    rng = np.random.default_rng(1)
    found = [two_sample_test(cloud(rng, 30), cloud(rng, 20))[0] for _ in range(200)]
    assert np.quantile(found, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.08)


def test_the_effect_is_the_foreign_share_and_foreign_photos_come_first():
    rng = np.random.default_rng(0)
    drift = Drift(*two_sample_test(cloud(rng, 300), cloud(rng, 200, foreign=60)), [])
    assert drift.found and drift.effect == pytest.approx(0.3, abs=0.08)
    assert (np.argsort(-drift.change)[:40] < 60).all()


def test_a_real_but_slight_difference_is_no_drift():
    rng = np.random.default_rng(0)
    old, new = cloud(rng, 600)[:, :2], cloud(rng, 600)[:, :2]
    new[:, 1] += old[:, 1].mean() - new[:, 1].mean() + 0.25  # a quarter of a standard deviation
    drift = Drift(*two_sample_test(old, new), [])
    assert drift.p_value <= 0.01 and not drift.found


def test_a_few_families_of_near_copies_are_no_drift():
    rng = np.random.default_rng(0)
    families = np.repeat(cloud(rng, 25), 4, axis=0) + rng.normal(size=(100, 16)) / 100
    new = np.concatenate([families, cloud(rng, 100)])
    assert not Drift(*two_sample_test(cloud(rng, 300), new), []).found


def test_identical_features_are_no_drift():
    assert not Drift(*two_sample_test(np.ones((30, 4)), np.ones((30, 4))), []).found


@given(st.lists(st.integers(NO_GROUP, 5), min_size=1))
def test_the_sample_has_each_lone_image_and_one_of_each_group(groups):
    kept = np.array(groups)[reference_sample(np.array(groups))]
    assert sorted(kept) == [NO_GROUP] * groups.count(NO_GROUP) + sorted(set(groups) - {NO_GROUP})


def test_shift_and_estimated_accuracy_match_a_case_worked_by_hand(tmp_path):
    space, rng = LabelSpace(("a", "b"), (Attribute("hat"),)), np.random.default_rng(0)
    first = np.array([0.9, 0.8, 0.7, 0.4])  # answers a, a, a, b; with one mistake, 0.7 is the bar
    labels = np.array([[0, UNKNOWN], [1, UNKNOWN], [0, UNKNOWN], [1, UNKNOWN]])
    probabilities = [np.stack([first, 1 - first, np.zeros(4)], axis=1)]
    groups, thresholds = np.full(4, NO_GROUP), np.array([0.5])
    val = Predictions.of(space, list("wxyz"), groups, labels, probabilities, thresholds)
    DriftReference.of(val, cloud(rng, 4)).write(tmp_path)
    confidences = np.array([[0.95, 1], [0.71, 1], [0.69, 1], [0.6, 1], [0.5, 1]])
    new = Answers(np.array([[0, 0], [1, 0], [1, 0], [1, 0], [1, 0]]), confidences)
    label, hat = measure_drift(space, DriftReference.read(tmp_path), cloud(rng, 5), new).columns
    assert (label.shift, label.val_accuracy, label.estimated_accuracy) == pytest.approx(
        (0.55, 0.75, 0.4)
    )
    assert hat.shift == 0 and np.isnan(hat.estimated_accuracy)


def test_the_command_exits_3_on_darkened_photos_only(project):
    files = [f"photos/{number}.png" for number in range(156, 186)]
    assert "No drift found" in run("drift", "artifacts/release", *files)
    Path("dark").mkdir()
    Path("dark/broken.png").write_text("text")
    for file in map(Path, files):
        Image.open(file).point(lambda value: value // 3).save(f"dark/a&{file.name}")
    result = CliRunner().invoke(main, ["drift", "artifacts/release", "dark", "--out", "page.html"])
    assert result.exit_code == 3 and "30 of 31 photos" in result.output
    assert "estimated accuracy" in result.output and "dark/a&amp;" in Path("page.html").read_text()
    assert "needs 20 readable photos" in run("drift", "artifacts/release", *files[:5], ok=False)


def test_boxes_are_compared_instead_of_their_photos(project):
    photos = [Image.open(f"photos/{number}.png") for number in range(156, 186)]
    Image.fromarray(np.hstack(photos)).save("frame.png")
    width, height = photos[0].size
    lines = [f"frame.png,{n * width},0,{(n + 1) * width},{height}\n" for n in range(30)]
    Path("boxes.csv").write_text("".join(["image,xmin,ymin,xmax,ymax\n", *lines]))
    output = run("drift", "artifacts/release", "frame.png", "--boxes", "boxes.csv")
    assert "No drift found" in output and "30 of 30 boxes" in output


def test_a_model_without_the_sample_says_to_evaluate_again(project):
    release = Path("artifacts/release")
    config = read_model_config(release)
    (release / DRIFT_FILE).unlink()
    write_model_config(release, config)
    assert "Evaluate again" in run("drift", str(release), "photos", ok=False)
