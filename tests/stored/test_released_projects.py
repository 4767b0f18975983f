"""Projects that each release wrote are carried over by `oarlock upgrade`, whole."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from dvc.repo import Repo
from dvc.utils.hydra import apply_overrides

from tests.support import commands
from tests.support.dvc_here import repro
from tests.support.internals import read_yaml
from tests.support.projects import ROOT, STAGES, append, commit, contents, edit, run
from trainer.commands.doctor.trial import DATA, MODEL, TRAIN, make_photos
from trainer.commands.params_check import checked_params, parse_params
from trainer.commands.project import files
from trainer.core.params import flatten

pytestmark = pytest.mark.slow

FIRST, SECOND = "c418eea", "916c9fb"
PARAMS = Path("params.yaml")
# In one process, which loads Paddle once.
UP_TO_EVALUATE = """
import runpy
for stage in ("prepare", "train", "evaluate"):
    try:
        runpy.run_module(f"stages.{stage}", run_name="__main__")
    except SystemExit as end:
        assert not end.code, stage
"""
each_release = pytest.mark.parametrize("project", [FIRST, SECOND], indirect=True)
first_release = pytest.mark.parametrize("project", [FIRST], indirect=True)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """For each release, its code in `code`, and in `project` what its own `init` wrote."""
    top = tmp_path_factory.mktemp("released")
    for release in (FIRST, SECOND):
        archive = ["git", "archive", "-o", top / "r.zip", release, "--", ".", ":!tests"]
        if subprocess.run(archive, cwd=ROOT).returncode:
            pytest.skip(f"this clone lacks the commit {release}")
        shutil.unpack_archive(top / "r.zip", top / release / "code")
        run(top / release, "oarlock", "init", "project", package=top / release / "code")
    return top


@pytest.fixture
def project(released, request, tmp_path, monkeypatch):
    """Works in a copy of a release's project, and gives that release's folder."""
    monkeypatch.chdir(shutil.copytree(released / request.param / "project", tmp_path / "project"))
    return released / request.param


@each_release
def test_a_trained_project_is_used_as_it_is_and_runs_after_its_upgrade(project, tmp_path):
    here, photos = Path.cwd(), tmp_path / "photos"
    make_photos(photos)
    edit(here, "data", **DATA, path=str(photos))
    edit(here, "model", **MODEL)
    edit(here, "train", **TRAIN, threads=1)
    run(here, sys.executable, "-c", UP_TO_EVALUATE, package=project / "code")
    with Repo() as repo:
        repo.commit("evaluate", with_deps=True, force=True)
    commit(here)
    scores = json.loads(Path("metrics/eval.json").read_text())["test"]
    commands.run("predict", "artifacts/release", str(photos), "--out", "out.csv")
    assert len(list(csv.DictReader(Path("out.csv").read_text().splitlines()))) == 112
    commands.run("upgrade")
    assert not [*here.glob("trainer/**/*.py*c"), *here.glob("trainer/**/*.py")]
    assert Path("dvc.yaml").read_bytes() == files.maintained_files()["dvc.yaml"]
    assert repro() == STAGES
    assert "data.pack.size" in Path("artifacts/params/prepare.json").read_text()
    compared = json.loads(commands.run("compare", "HEAD", "workspace", "--json"))
    assert compared["acc1"]["a"] == scores["acc1"]
    assert Path("artifacts/report/index.html").is_file()


@each_release
@pytest.mark.parametrize("after_an_experiment", [False, True])
def test_upgrade_changes_only_the_values_that_it_names(project, after_an_experiment):
    if after_an_experiment:
        apply_overrides(PARAMS, ["train.lr=0.003"])
    before, comments = flatten(read_yaml(PARAMS)), PARAMS.read_text().count("# ")
    said = commands.run("upgrade")
    after = flatten(read_yaml(PARAMS))
    changed = {key: after[key] for key in before if after[key] != before[key]}
    assert changed.pop("train.augment.flip") == "auto"
    assert changed == ({"data.encoding": "utf-8"} if project.name == FIRST else {})
    assert "train.augment.flip: 0.5 -> auto" in said
    assert ("data.encoding: auto -> utf-8" in said) == (project.name == FIRST)
    assert "data.split.leaks" in said and "no longer `accept`" in said
    assert after.keys() == flatten(read_yaml(ROOT / "params.yaml")).keys()
    assert PARAMS.read_text().count("# ") > comments
    assert "Nothing to change" in commands.run("upgrade")


@each_release
def test_a_key_that_was_left_out_keeps_the_default_of_its_release(project):
    PARAMS.write_text("train: {lr: 0.1}\nevaluate:\n")
    commands.run("upgrade")
    params = checked_params()
    assert (params.train.augment.flip, params.train.amp.channels_last) == (0, False)
    assert (params.evaluate.temperature, params.evaluate.reject) == (1, None)


@each_release
def test_labels_whose_encoding_was_guessed_stop_the_upgrade_until_it_is_named(project):
    Path("data/sample/labels.csv").write_bytes("image,label\n1.jpg,男\n".encode("gbk"))
    edit(Path(), "data", labels={"train": "lab*.csv"}, encoding="auto")
    before = contents(".")
    said = commands.run("upgrade", ok=False)
    assert "labels.csv" in said and "data.encoding" in said
    assert contents(".") == before
    edit(Path(), "data", encoding="gbk")
    commands.run("upgrade")
    assert checked_params().data.encoding == "gbk"


@each_release
def test_an_edited_pipeline_keeps_its_edits_and_gains_what_the_run_cache_needs(project):
    text = Path("dvc.yaml").read_text()
    Path("dvc.yaml").write_text(text.replace("- plugins/train", "- lib\n      - plugins/train"))
    commands.run("upgrade")
    stages = read_yaml(Path("dvc.yaml"))["stages"]
    deps = stages["train"]["deps"]
    assert {"lib", ".oarlock/train.sha256", "artifacts/params/train.json"} < set(deps)
    assert not any(dep.startswith("trainer") for dep in deps)
    assert stages["params"] == read_yaml(ROOT / "dvc.yaml")["stages"]["params"]


@each_release
@pytest.mark.parametrize("done", [8, -3, -1])
def test_an_upgrade_that_was_killed_is_finished_by_the_next(project, done, monkeypatch):
    planned = {}
    with monkeypatch.context() as patch:
        patch.setattr(files, "apply_changes", lambda _, changes: planned.update(changes))
        commands.run("upgrade")
    files.apply_changes(Path.cwd(), dict(list(planned.items())[:done]))
    commands.run("upgrade")
    found = contents(".")
    assert {name: found.get(Path(name)) for name in planned} == planned
    assert Path("curation/README.md").is_file() and not Path("trainer").exists()


@first_release
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("trainer/core/errors.py", "# edited\n"),
        ("stages/train.py", "# edited\n"),
        ("trainer/models/mine.py", ""),
        ("plugins/train/mine.py", "from trainer.models.vit import ViT\n"),
        ("stages/mine.py", "from stages.check import checked_params\n"),
    ],
)
def test_what_still_needs_the_projects_copy_of_the_trainer_is_named(project, name, text):
    Path(name).touch()
    append(Path(name), text)
    before = contents(".")
    assert f"  {name} " in commands.run("upgrade", ok=False)
    assert contents(".") == before


@pytest.mark.parametrize("project", [SECOND], indirect=True)
def test_a_recipe_that_is_a_whole_params_file_gives_its_values(project, monkeypatch):
    monkeypatch.setattr("trainer.commands.project.recipes.hub_commit", lambda name: "abc")
    shutil.copy("recipes/mae.yaml", "recipes/mine.yaml")
    commands.run("upgrade")
    commands.run("recipe", "mine")
    mine, now = read_yaml(Path("recipes/mine.yaml")), read_yaml(PARAMS)
    mine["model"]["revision"] = "abc"
    wanted, found = parse_params(mine, Path()), checked_params()
    assert (found.model, found.train) == (wanted.model, wanted.train)
    assert flatten({key: mine[key] for key in ("model", "train")}).items() <= flatten(now).items()
