"""Projects that the first release wrote keep working under today's package."""

import csv
import json
import shutil
import subprocess
import sys

import pytest

from tests.support.internals import read_yaml
from tests.support.projects import (
    ROOT,
    STAGES,
    append,
    commit,
    contents,
    edit,
    environment,
    ran,
    run,
)
from trainer.doctor.trial import DATA, MODEL, TRAIN, make_photos

RELEASE = "c418eea"
MARK = "the edited copy ran"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A project from the release's own `init`, trained and committed."""
    folder = tmp_path_factory.mktemp("released")
    if subprocess.run(["git", "archive", "-o", folder / "r.zip", RELEASE], cwd=ROOT).returncode:
        pytest.skip(f"this clone lacks the commit {RELEASE}")
    shutil.unpack_archive(folder / "r.zip", folder / "release")
    make_photos(folder / "photos")
    run(folder, "oarlock", "init", "project", package=folder / "release")
    project = folder / "project"
    assert (project / "trainer/serving/predict_command.py").is_file()
    edit(project, "data", **DATA, path=str(folder / "photos"))
    edit(project, "model", **MODEL)
    edit(project, "train", **TRAIN, threads=1)
    assert ran(run(project, "dvc", "repro")) == STAGES
    commit(project)
    return project


@pytest.fixture
def clean(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "project")


@pytest.fixture
def edited(clean):
    """Every command and stage imports the file that is edited."""
    append(clean / "trainer/core/errors.py", f"print({MARK!r}, file=sys.stderr)\n")
    commit(clean, "Edit the trainer")
    return clean


def said(project, *arguments):
    command = [sys.executable, "-m", "oarlock", *arguments]
    result = subprocess.run(command, cwd=project, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout, result.stderr


def use_every_command(project, photos):
    """Gives, for each command, whether the project's edited code ran."""
    edit(project, "train", lr=1.5 * read_yaml(project / "params.yaml")["train"]["lr"])
    assert "train" in ran(run(project, "dvc", "repro"))
    assert json.loads(run(project, "dvc", "status", "--json")) == {}
    scores = json.loads((project / "metrics/eval.json").read_text())["test"]
    outputs = {
        "compare": said(project, "compare", "HEAD", "workspace", "--json"),
        "predict": said(project, "predict", "artifacts/release", photos, "--out", "out.csv"),
        "score": said(project, "score", photos / "labels.csv", "out.csv"),
        "export": said(project, "export", "artifacts/release", "--format", "paddle", "--out", "x"),
        "doctor": said(project, "doctor"),
    }
    assert json.loads(outputs["compare"][0])["acc1"]["b"] == scores["acc1"]
    assert len(list(csv.DictReader((project / "out.csv").read_text().splitlines()))) == 112
    assert json.loads(outputs["score"][0])["acc1"] == scores["acc1"]
    assert (project / "x/export.json").is_file()
    assert "ok      resume" in outputs["doctor"][0]
    with subprocess.Popen(
        [sys.executable, "-m", "oarlock", "board", "--port", "0"],
        cwd=project,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as board:
        first = board.stdout.readline()
        board.terminate()
        outputs["board"] = board.communicate(timeout=60)
    assert "VisualDL is at" in first
    return {MARK in errors for _, errors in outputs.values()}


def test_a_clean_project_works_before_and_after_its_upgrade(clean, trained):
    assert use_every_command(clean, trained.parent / "photos") == {False}
    (clean / "trainer/core/.errors.py.swp").touch()
    run(clean, "oarlock", "upgrade")
    assert not [*clean.glob("trainer/**/*.py*c"), *clean.glob("trainer/**/*.py")]
    assert "Nothing to change" in run(clean, "oarlock", "upgrade")
    assert use_every_command(clean, trained.parent / "photos") == {False}


def test_an_edited_project_is_not_upgraded_and_goes_on_running_its_own_copy(edited, trained):
    before = contents(edited)
    assert "  trainer/core/errors.py was edited" in run(edited, "oarlock", "upgrade", check=False)
    assert contents(edited) == before
    assert use_every_command(edited, trained.parent / "photos") == {True}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("trainer/models/mine.py", ""),
        ("plugins/train/mine.py", "from trainer.models.vit import ViT\n"),
        ("stages/mine.py", "from stages.check import checked_params\n"),
    ],
)
def test_what_still_needs_the_copy_is_named(clean, name, text):
    (clean / name).write_text(text)
    assert f"  {name} " in run(clean, "oarlock", "upgrade", check=False)


def test_an_upgrade_keeps_a_users_dependency_and_a_killed_one_is_finished(clean, trained):
    text = (clean / "dvc.yaml").read_text()
    (clean / "dvc.yaml").write_text(text.replace("- plugins/train", "- lib\n      - plugins/train"))
    run(clean, "oarlock", "upgrade")
    deps = read_yaml(clean / "dvc.yaml")["stages"]["train"]["deps"]
    assert {"lib", ".oarlock/train.sha256"} < set(deps)
    assert not any(dep.startswith("trainer") for dep in deps)
    whole = contents(clean)
    shutil.copytree(trained / "trainer/models", clean / "trainer/models")
    for name in (".oarlock.json", "stages/train.py"):
        shutil.copy(trained / name, clean / name)
    run(clean, "oarlock", "upgrade")
    assert contents(clean) == whole
