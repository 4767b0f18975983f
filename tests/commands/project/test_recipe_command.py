"""oarlock recipe."""

import re
import shutil
from pathlib import Path

import pytest
from dvc.utils.hydra import apply_overrides

from tests.support.commands import git, run
from tests.support.made_project import MIXED, made_model_config
from tests.support.projects import ROOT, contents
from trainer.commands.params_check import checked_params
from trainer.commands.project.params_text import overlay, rewritten
from trainer.core.yaml12 import read_yaml
from trainer.models.model_folder import write_model_config

PARAMS = Path("params.yaml")


@pytest.fixture(autouse=True)
def project(a_newcomers_machine, monkeypatch):
    run("init", "p")
    monkeypatch.chdir("p")


def set_values(values):
    PARAMS.write_text(rewritten(PARAMS, overlay(read_yaml(PARAMS), values)), "utf-8")


def comments():
    return re.findall(r"(?:^| )# (.*)", PARAMS.read_text("utf-8"), re.MULTILINE)


def test_each_recipe_after_any_other_is_itself_and_all_else_stays():
    mine = {"data": {"path": "фото"}, "report": {"title": "Mine"}, "train": {"threads": 3}}
    set_values(mine)
    PARAMS.write_text(PARAMS.read_text("utf-8").replace("  lr: ", "  # my note\n  lr: "), "utf-8")
    before, notes = checked_params(), comments()
    for name in ("mae", "probe", "finetune", "probe_base", "convnet", "par"):
        run("recipe", name)
        now = checked_params()
        wanted = checked_params(ROOT / f"recipes/{name}.yaml")
        commit = wanted.model.pretrained and f"commit of {wanted.model.pretrained}"
        assert now.model == wanted.model.model_copy(update={"revision": commit})
        assert now.train == wanted.train.model_copy(update={"threads": 3})
        assert (now.data, now.report, comments()) == (before.data, before.report, notes)
    assert "already" in run("recipe", "par")


def test_it_says_what_changed_and_keeps_a_long_shape():
    mine = {"model": {"image_size": [112, 28]}, "data": {"pack": {"size": 64}}}
    set_values(mine)
    said = run("recipe", "probe")
    assert "model.image_size: [112, 28] -> [336, 84]" in said
    assert "model.freeze: false -> true" in said and "data.pack.size: 64 -> 84" in said


def test_it_works_on_the_file_as_an_experiment_leaves_it():
    apply_overrides(PARAMS, ["train.lr=0.003"])
    assert "- 28" in PARAMS.read_text()
    run("recipe", "finetune")
    assert checked_params().model.image_size == [64, 64]
    assert "height, width" in comments()


def test_a_recipe_of_the_projects_own_may_leave_keys_out():
    Path("recipes/mine.yaml").write_text("train: {lr: 0.5}\n")
    run("recipe", "recipes/mine.yaml")
    train = read_yaml(PARAMS)["train"]
    assert (train["lr"], train["ema"], train["optimizer"]["args"]) == (0.5, None, {})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("prob", "Did you mean 'probe'"),
        ("distill", "there is none yet. Run `dvc repro`"),
        ("bad", "bad.yaml: train.epochs"),
    ],
)
def test_a_refusal_changes_nothing(name, message):
    Path("recipes/bad.yaml").write_text("train: {lr: 1, epochs: many}\n")
    before = contents(".")
    assert message in run("recipe", name, ok=False)
    assert contents(".") == before


@pytest.mark.slow
def test_distill_puts_the_release_under_dvc_and_never_overwrites_an_earlier_teacher():
    release = Path("artifacts/release")
    release.mkdir(parents=True)
    write_model_config(release, made_model_config(MIXED))
    teachers = []
    for weights in (b"first", b"first", b"other"):
        (release / "weights.safetensors").write_bytes(weights)
        run("recipe", "distill")
        teachers.append(Path(checked_params().train.distill.teacher))
    shutil.rmtree(release)
    assert [(t / "weights.safetensors").read_bytes() for t in teachers] == [b"first"] * 2 + [
        b"other"
    ]
    assert git(".", "diff", "--cached", "--name-only").split() == [
        "data/weights/teacher.dvc",
        "data/weights/teacher2.dvc",
    ]
