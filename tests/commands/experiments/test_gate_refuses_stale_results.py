import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from dvc.repo import Repo

from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
from trainer.commands.compare import compare
from trainer.core.errors import UserError

pytestmark = pytest.mark.slow

PIPELINE = """
stages:
  prepare:
    cmd: prepare
    deps: [data/photos, data/more/part, data/weights, trainer, .oarlock/prepare.sha256, OUTSIDE]
    params: [data]
    outs: [artifacts/data]
  evaluate:
    cmd: evaluate
    deps: [artifacts/data]
    params: [model]
    outs: [artifacts/eval]
    metrics: [{metrics/eval.json: {cache: false}}]
  report:
    cmd: report
    deps: [artifacts/eval, page.html]
"""
FILES = (
    *("data/photos/a.jpg", "data/more/part/b.jpg", "data/more/rest.jpg", "page.html"),
    *("data/weights/README.md", "data/weights/vit/w.bin", "trainer/a.py"),
    ".oarlock/prepare.sha256",
)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *words], check=True)


def commit(*pointers):
    if pointers:
        with Repo() as repo:
            repo.add(list(pointers))
    git("add", "-A")
    git("commit", "-qm", "Change")


def gate(a, b, *options):
    return CliRunner().invoke(compare, [a, b, "--fail-if-worse", *options], catch_exceptions=False)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project below a git root, whose commit `ran` has a lock file that matches it."""
    top, outside = tmp_path_factory.mktemp("gate"), tmp_path_factory.mktemp("outside")
    (top / "project").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(top / "project")
        for name in (*FILES, outside / "c.jpg"):
            write(name, str(name))
        write("dvc.yaml", PIPELINE.replace("OUTSIDE", outside.as_posix()))
        write("params.yaml", "data: {a: 1}\nmodel: {skill: 2}\n")
        write(".gitignore", "/artifacts/\n")
        write(".dvcignore", "*.pyc\n")
        write("trainer/a.pyc", "DVC does not hash this")
        git("init", "-q", str(top))
        rng = np.random.default_rng(0)
        labels = made_labels(MIXED, 30, rng)
        evaluate(MIXED, labels, made_logits(MIXED, labels, rng), np.arange(30) % 3, resamples=100)
        with Repo.init(subdir=True) as repo:
            repo.add(["data/photos", "data/more", "data/weights/vit"])
            repo.commit(None, force=True)
        commit()
        git("tag", "ran")
    return top, outside


@pytest.fixture(autouse=True)
def project(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original[0], tmp_path / "copy") / "project")


def assert_refused(a, b, *named):
    with pytest.raises(UserError) as refusal:
        gate(a, b)
    assert all(name in str(refusal.value) for name in named)


def test_a_change_that_reaches_no_score_passes_with_or_without_the_data():
    write("page.html", "another")
    commit()
    assert gate("ran", "workspace").exit_code == 0
    for folder in ("data/photos", "data/more", "data/weights/vit", "artifacts/data"):
        shutil.rmtree(folder)
    assert gate("HEAD", "workspace").exit_code == 0


@pytest.mark.parametrize(
    ("file", "pointers", "named"),
    [
        ("trainer/new.py", [], "trainer"),
        (".oarlock/prepare.sha256", [], ".oarlock/prepare.sha256"),
        ("data/photos/new.jpg", ["data/photos"], "data/photos"),
        ("data/more/part/b.jpg", ["data/more"], "data/more/part"),
        ("data/weights/vit/w.bin", ["data/weights/vit"], "data/weights"),
    ],
)
def test_code_or_data_that_changed_after_the_last_run_is_refused(file, pointers, named):
    write(file, "changed")
    assert_refused("ran", "workspace", "cannot judge B", f"({named})")
    commit(*pointers)
    assert_refused("ran", "HEAD", "cannot judge B", f"({named})")


def test_a_stale_base_is_refused_too_and_a_plain_comparison_is_not():
    write("dvc.yaml", Path("dvc.yaml").read_text().replace("cmd: evaluate", "cmd: other"))
    commit()
    assert_refused("HEAD", "ran", "cannot judge A", "the command of evaluate")
    assert CliRunner().invoke(compare, ["HEAD", "ran"]).exit_code == 0


def test_a_param_that_was_added_and_never_run_is_refused():
    write("params.yaml", "data: {a: 1}\nmodel: {skill: 2, dropout: 0.9}\n")
    assert_refused("ran", "workspace", "older than its params.yaml (model.dropout)")


def test_data_outside_git_counts_only_against_the_candidate_that_is_checked_out(original):
    write("page.html", "another")
    commit()
    write(photo := original[1] / "new.jpg", "new")
    try:
        assert_refused("ran", "HEAD", original[1].name)
        assert gate("HEAD", "ran").exit_code == 0
    finally:
        photo.unlink()


def test_artifacts_that_another_run_left_are_not_taken_for_the_workspaces():
    Path("artifacts/eval/test.parquet").unlink()
    shutil.copy("artifacts/eval/val.parquet", "artifacts/eval/test.parquet")
    assert_refused("ran", "workspace", "dvc checkout")


def test_scores_come_from_the_predictions_whatever_an_older_release_recorded():
    before = json.loads(gate("ran", "ran", "--json").stdout)
    recorded = json.loads(Path("metrics/eval.json").read_bytes())
    recorded["test"] = {
        key: value for key, value in recorded["test"].items() if "strict" not in key
    }
    recorded["test"]["attr_f1"] -= 10
    write("metrics/eval.json", json.dumps(recorded))
    assert json.loads(gate("ran", "workspace", "--json").stdout) == before
