"""`tune` with the real git, DVC and stages, on a tiny project in a folder of a repository."""

import math
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.projects import contents, edit, environment, run
from trainer.commands.doctor.trial import make_photos
from trainer.commands.tune.job import apply_winner
from trainer.commands.tune.runner import StepFailed, open_runner
from trainer.commands.tune.space import Candidate
from trainer.commands.tune.trials import Trials
from trainer.commands.tune.workspace import Workspace
from trainer.core.params import read_params

pytestmark = pytest.mark.slow
TUNE = ("oarlock", "tune", "--minutes", "30")


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, value in (environment() | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    make_photos((folder := tmp_path / "top" / "project") / "photos", val=200)
    run(folder.parent, "git", "init", "-q")
    run(folder, "oarlock", "init", ".", "--data", "photos", "--recipe", "convnet")
    run(folder, "git", "commit", "-qm", "Start")
    edit(folder, "train", epochs=2)  # and not committed
    monkeypatch.chdir(folder)
    return folder


def outside_caches(folder):
    hidden = (folder / "runs", folder / ".dvc")
    files = contents(folder).items()
    return {file: data for file, data in files if not any(map(file.is_relative_to, hidden))}


def test_it_resumes_after_a_kill_and_leaves_the_workspace_as_it_was(project):
    before, status = outside_caches(project), run(project, "git", "status", "--short")
    with subprocess.Popen(
        [sys.executable, "-m", *TUNE], stdout=subprocess.PIPE, text=True
    ) as first:
        assert any("running as tune-start" in line for line in first.stdout)
        while not (workers := psutil.Process(first.pid).children()):
            time.sleep(0.05)
        first.kill()
    while any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in workers):
        time.sleep(0.05)
    printed = run(project, *TUNE)
    assert "params.yaml as it is (winner)" in printed
    name = printed.split("running as ")[1].split()[0]
    assert name in run(project, "dvc", "exp", "show", "--csv")
    assert "epochs: 2" in run(project, "git", "show", f"{_ref(project, name)}:./params.yaml")
    assert run(project, *TUNE) == printed
    assert "Running stage 'train'" not in Path("runs/tune/tune.log").read_text()
    assert "milliseconds for one image" in Path("runs/tune/trials.svg").read_text()
    assert (outside_caches(project), run(project, "git", "status", "--short")) == (before, status)


def _ref(project, name):
    return run(
        project, "git", "for-each-ref", "--format=%(refname)", f"refs/exps/*/*/{name}"
    ).strip()


def test_a_git_hooks_repository_does_not_get_the_experiments(project, tmp_path, monkeypatch):
    head = run(project, "git", "rev-parse", "HEAD").strip()
    run(tmp_path, "git", "init", "-q", "other")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    assert Workspace(project, tmp_path / "copy", "photos").head == head


def test_an_applied_student_brings_its_teacher_and_gives_the_same_bytes(project):
    params, start = read_params(), Candidate("start", "start", {})
    with open_runner(project, params, 1800, time.monotonic()) as runner:
        trials = Trials(runner, params, math.inf)
        name = start.name(runner.key)
        runner.experiment(start, name, runner.left)
        folder = f"data/weights/{name}"
        values = {"train": {"distill": {"teacher": folder}}}
        student = Candidate("student", "student", values, start, {folder: name}, ms=1)
        # A teacher for a fold must not have seen what the fold holds out.
        fold = runner.pack.index["split"].copy()
        fold[:30], fold[fold == 2] = 1, -1
        assert len(runner.on_splits(student, fold, fold)["losses"]) > 200
        winner = trials.finish(student, runner.left)
        with pytest.raises(StepFailed, match="the time ran out"):
            runner.experiment(start.changed(train={"epochs": 10_000}), "tune-endless", 0)
    apply_winner(project, winner)
    assert Path(f"{folder}.dvc").is_file()
    run(project, "dvc", "repro", "--no-run-cache")
    saved = run(project, "git", "show", f"{_ref(project, winner.name)}:./dvc.lock")
    assert saved == Path("dvc.lock").read_text()
    assert winner.name in run(project, "oarlock", "rank")
