import json
import os
import shutil
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.made_project import MIXED, made_labels, made_logits, made_predictions
from trainer.cli.compare import compare
from trainer.compare.comparison import compare_predictions
from trainer.compare.revisions import Run
from trainer.compare.text import describe
from trainer.core.errors import UserError
from trainer.core.labels import LabelSpace


def mixed_run(skill, images=200):
    labels = made_labels(MIXED, images, np.random.default_rng(0))
    logits = made_logits(MIXED, labels, np.random.default_rng(int(10 * skill)), skill)
    return made_predictions(MIXED, labels, logits)


def class_run(true, said, classes=("a", "b"), groups=None):
    logits = np.eye(len(classes), dtype=np.float32)[said]
    return made_predictions(LabelSpace(classes), np.array(true)[:, None], logits, groups)


def test_a_run_against_itself_gives_zero_in_any_order_of_images():
    run = mixed_run(2)
    result = compare_predictions(run, run.take(np.arange(200)[::-1]), 200)
    assert len(result.scores) == 8
    assert {astuple(score)[2:] for score in result.scores.values()} == {(0, 0, 0)}
    assert set(result.verdicts.values()) == {"the same"}
    assert (result.classes, result.attributes, result.notes) == ([], [], [])


def test_swapping_the_runs_mirrors_the_result():
    weak, strong = mixed_run(1), mixed_run(3)
    up, down = compare_predictions(weak, strong, 200), compare_predictions(strong, weak, 200)
    assert set(up.verdicts.values()) == {"B is better"}
    assert set(down.verdicts.values()) == {"B is worse"}
    for name, score in up.scores.items():
        other = down.scores[name]
        assert astuple(score) == (other.b, other.a, -other.diff, -other.high, -other.low)


def test_fixed_and_broken_images_are_counted():
    true = [0] * 50 + [1] * 50
    a, b = class_run(true, [1] * 7 + true[7:]), class_run(true, true[:97] + [0] * 3)
    result = compare_predictions(a, b)
    assert (result.flips, result.scores["acc1"].diff) == ({"class": (7, 3)}, 4)
    assert [astuple(move) for move in result.classes] == [("a", 50, 86, 100), ("b", 50, 100, 94)]
    assert result.verdicts == {"acc1": "no clear difference"}


def test_five_fixed_images_are_too_few_for_a_verdict():
    true = [0] * 300
    result = compare_predictions(class_run(true, [1] * 5 + true[5:]), class_run(true, true))
    assert result.scores["acc1"].low > 0
    assert result.verdicts == {"acc1": "too few changes to tell"}


def test_a_gain_inside_one_group_is_not_convincing():
    true, groups = [0] * 1000, np.arange(1000) // 20
    before = class_run(true, [1] * 20 + true[20:])
    assert compare_predictions(before, class_run(true, true)).verdicts["acc1"] == "B is better"
    grouped = compare_predictions(before, class_run(true, true, groups=groups))
    assert (grouped.clusters, grouped.verdicts["acc1"]) == (50, "no clear difference")


def test_different_test_sets_are_paired_on_what_they_share():
    run = mixed_run(2)
    result = compare_predictions(run.take(np.arange(150)), run.take(np.arange(30, 200)), 200)
    assert "30 images are in A alone and 50 in B alone" in result.notes[0]
    assert (result.images, result.scores["ma"].diff) == (120, 0)
    with pytest.raises(UserError, match="share no image"):
        compare_predictions(run.take(np.arange(5)), run.take(np.arange(5, 10)))


def test_classes_and_attributes_are_matched_by_name():
    a, b = class_run([0, 1, 1], [0, 1, 0]), class_run([2, 0, 0], [2, 0, 2], ("b", "new", "a"))
    assert astuple(compare_predictions(a, b).scores["acc1"]) == (66.6667, 66.6667, 0, 0, 0)
    result = compare_predictions(mixed_run(2), mixed_run(2).limited(["bag"]), 200)
    assert (
        "Only A scores these attributes, so they are left out: hat, colour=Red" in result.notes[0]
    )
    assert set(result.verdicts.values()) == {"the same"}


def test_a_mended_label_is_not_taken_for_a_better_model():
    said = [0] * 40
    result = compare_predictions(class_run([1] * 10 + said[10:], said), class_run(said, said))
    assert result.scores["acc1"].diff == 0
    assert result.notes == ["The labels differ on 10 images. Those labels are left out."]


def test_a_name_cannot_send_control_codes_to_the_terminal():
    a, b = (class_run([0, 1], said, ("\x1b[2J", "猫")) for said in ([0, 1], [1, 0]))
    text = describe(Run("a", a, {}, {}, []), Run("b", b, {}, {}, []), compare_predictions(a, b))
    assert "\x1b" not in text
    assert "\\x1b[2J" in text


STAGE = """
import numpy as np, yaml
from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
rng, skill = np.random.default_rng(0), yaml.safe_load(open("params.yaml"))["model"]["skill"]
labels = made_labels(MIXED, 300, rng)
evaluate(MIXED, labels, made_logits(MIXED, labels, rng, skill), 2, resamples=100)
"""
PIPELINE = f"""
stages:
  evaluate:
    cmd: {sys.executable} stage.py
    deps: [stage.py]
    params: [model]
    outs: [artifacts/eval]
    metrics: [{{metrics/eval.json: {{cache: false}}}}]
"""


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    """A DVC project below a git root, with two experiments. The workspace holds the second."""
    top = tmp_path_factory.mktemp("experiments")
    folder = top / "project"
    folder.mkdir()
    files = {"stage.py": STAGE, "dvc.yaml": PIPELINE, "params.yaml": "model: {skill: 2.0}\n"}
    for name, text in (files | {".gitignore": "/artifacts/\n"}).items():
        (folder / name).write_text(text)
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    dvc = [sys.executable, "-m", "dvc"]
    for command in (
        ["git", "init", "-q", top],
        ["git", "config", "user.name", "test"],
        ["git", "config", "user.email", "test@example.invalid"],
        [*dvc, "init", "-q", "--subdir"],
        ["git", "add", "-A"],
        ["git", "commit", "-qm", "Start"],
        [*dvc, "exp", "run", "-q", "-n", "weak", "-S", "model.skill=1.0"],
        [*dvc, "exp", "run", "-q", "-n", "strong", "-S", "model.skill=3.0"],
    ):
        subprocess.run(command, cwd=folder, env=env, check=True)
    return top


@pytest.fixture
def run_compare(experiments, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(experiments, tmp_path / "copy") / "project")
    return lambda *args: CliRunner().invoke(compare, args, catch_exceptions=False)


def test_two_dvc_experiments_are_compared_from_any_folder(run_compare, monkeypatch):
    recorded = json.loads(Path("metrics/eval.json").read_bytes())["test"]
    monkeypatch.chdir("metrics")
    words = " ".join(run_compare("weak", "strong").stdout.split())
    assert "model.skill 1.0 3.0" in words
    assert "B is better" in words
    assert "not training seeds" in words
    scores = json.loads(run_compare("weak", "workspace", "--json").stdout)
    assert list(scores["ma"]) == ["a", "b", "diff", "low", "high"]
    assert all(score["b"] == recorded[name] > score["a"] for name, score in scores.items())


def test_a_name_with_no_results_gets_the_mend(run_compare):
    unknown, bare = run_compare("weak", "strnog"), run_compare("HEAD", "weak")
    assert (unknown.exit_code, bare.exit_code) == (1, 1)
    assert "Did you mean 'strong'?" in unknown.stderr
    assert "dvc repro" in bare.stderr


def test_a_missing_cache_gets_the_mend_and_no_remote_is_read(run_compare, tmp_path):
    shutil.move(".dvc/cache", tmp_path / "remote")
    Path(".dvc/config").write_text(
        f"[core]\nremote = store\n['remote \"store\"']\nurl = {tmp_path / 'remote'}\n"
    )
    result = run_compare("weak", "strong")
    assert result.exit_code == 1
    assert "not in DVC's cache" in result.stderr
    assert "dvc exp pull" in result.stderr


def test_a_workspace_that_is_out_of_step_is_not_passed_off(run_compare):
    Path("params.yaml").write_text("model: {skill: 9.0}\n")
    result = run_compare("weak", "workspace", "--json")
    assert "older than its params.yaml (model.skill)" in result.stderr
    Path("metrics/eval.json").write_text('{"test": {"acc1": 1}}')
    assert "dvc checkout" in run_compare("weak", "workspace").stderr
