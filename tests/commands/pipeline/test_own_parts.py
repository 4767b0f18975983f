"""Users' own parts: the documented example, faulty parts, and where their code may live."""

import csv
import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from dvc.repo import Repo

from tests.support.dvc_here import repro
from trainer.commands.doctor.trial import DATA, make_photos
from trainer.commands.params_check import checked_params
from trainer.core.errors import UserError, plain_errors
from trainer.core.plugins import load_plugin
from trainer.core.yaml12 import dump_yaml, load_yaml
from trainer.models.config import ModelParams
from trainer.models.model_folder import Architecture, read_model_config, write_model_config
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import load_network

ROOT = Path(__file__).resolve().parents[3]
PAGE = (ROOT / "docs" / "extending.md").read_text()
MINE = "plugins.train.mine"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty project, with `plugins` imported from it and not from the repository."""

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0] == "plugins"]:
            del sys.modules[name]

    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "dvc.yaml", tmp_path)
    write(
        {f"plugins/{folder}/__init__.py": '"""Empty."""' for folder in (".", "train", "evaluate")}
    )
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    yield
    forget()


def check(**sections):
    write({"params.yaml": dump_yaml({"train": {"lr": 0.1}} | sections)})
    return checked_params()


@pytest.mark.slow
def test_the_documented_example_runs_under_dvc_and_an_edit_reruns_training(capsys):
    for folder in ("oarlock", "trainer", "stages"):
        shutil.copytree(ROOT / folder, folder)
    make_photos(Path("photos"))
    params = load_yaml(block("yaml"), "the example") | {"data": DATA | {"path": "photos"}}
    params["train"] |= {"epochs": 4, "batch_size": 8, "threads": 1}
    params |= {"evaluate": {"threshold": 0.5}}
    files = {"params.yaml": dump_yaml(params), "plugins/train/mine.py": block("python")}
    write(
        files
        | {"plugins/prepare/__init__.py": "", "data/weights/README": "", "curation/README": ""}
    )
    write(
        {".dvc/config": "[core]\nno_scm = true\ncheck_update = false", ".dvcignore": "__pycache__"}
    )
    assert repro("evaluate", apart=["evaluate"]) == ["prepare", "train", "evaluate"]
    assert "early_label" in capsys.readouterr().out
    history = list(csv.DictReader(Path("metrics/plots/history.csv").read_text().splitlines()))
    assert all(float(row["val_score"]) == float(row["val_hmean"]) for row in history)
    assert float(history[-1]["lr"]) == pytest.approx(0.002 * (1 / 9) / 3.5, rel=1e-4)
    assert json.loads(Path("metrics/eval.json").read_text())["test"]["acc1"] > 80
    write({"plugins/train/mine.py": block("python").replace("200 *", "2 *")})
    with Repo() as repo:
        assert list(repo.status(["prepare", "train"])) == ["train"]


@pytest.mark.parametrize(
    ("code", "where", "message"),
    [
        ("def f(): return 3", "model", "not an nn.Layer"),
        ("def f(): return nn.Identity()", "model", r"gave \[1, 3, 12, 8\]"),
        ("def f(width): pass", "model", "model.args: .* 'width'"),
        ("def f(x, t, counts): return (x * t).mean()", "loss", "not a sum or a mean"),
        ("def f(image, rng): return image / 255", "augment", "gave float64"),
        ("def f(now): pass", "schedule", "gave None at epoch 0"),
        ("def f(learning_rate, parameters): pass", "optimizer", "not a paddle.optimizer"),
    ],
)
def test_a_part_that_breaks_its_contract_is_named(trial, code, where, message):
    write({"plugins/train/mine.py": f"from paddle import nn\n{code}"})
    part = {"type": f"{MINE}:f", "args": {}}
    value = {"loss": {"label": part}, "augment": {"custom": [part]}}.get(where, part)
    with pytest.raises(UserError, match=message):
        trial(**{where: value}).run()


def test_a_hand_written_optimizer_gives_what_the_built_in_one_does(trial):
    code = """
import paddle

class Descent(paddle.optimizer.SGD):
    @paddle.no_grad()
    def step(self):
        for group in self._param_groups:
            for weight in group["params"]:
                weight.set_value(weight - self.get_lr() * group["learning_rate"] * weight.grad)
"""
    write({"plugins/train/mine.py": code})
    own, built_in = (
        trial(epochs=1, optimizer={"type": kind, "layer_decay": 0.5}).run().weights()
        for kind in (f"{MINE}:Descent", "SGD")
    )
    assert max(abs(own[name] - built_in[name]).max() for name in own) < 1e-5


@pytest.mark.parametrize(
    "statement",
    [
        "import lib.layers",
        "from lib import layers",
        "def g():\n    from lib.layers import x",
        "from . import second",
        "from plugins.train.second import *",
    ],
)
def test_code_that_dvc_would_not_watch_is_refused_until_it_is_a_dependency(statement):
    write({"lib/layers.py": "x = 1", "plugins/train/second.py": "import lib.layers"})
    write({"plugins/train/mine.py": f"import os, numpy\n{statement}\nTwoExits = 1"})
    model = {"type": f"{MINE}:TwoExits"}
    with pytest.raises(UserError) as caught:
        check(model=model)
    assert "uses lib/layers.py, which the train stage does not depend on" in str(caught.value)
    pipeline = Path("dvc.yaml").read_text()
    write({"dvc.yaml": pipeline.replace("- plugins/train\n", "- plugins/train\n      - lib\n")})
    assert check(model=model).model.type == model["type"]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"select_by": "plugins.evaluate.late:score"}, "train.select_by: .* does not depend on"),
        ({"augment": {"custom": [{"type": "loose:step"}]}}, "custom.0.type: .* uses loose.py"),
        ({"metrics": {"m": {"type": "plugins.train.link:step"}}}, "m.type: .* uses loose.py"),
        ({"schedule": {"type": "mine:fall"}}, "no module mine"),
        ({"schedule": {"type": f"{MINE}:fal"}}, "Did you mean 'fall'"),
        ({"schedule": {"type": "plugins.train.broken:f"}}, "broken.py, line 2"),
    ],
)
def test_a_misplaced_or_misnamed_part_is_refused_without_being_run(train, message):
    write({"plugins/evaluate/late.py": "score = 1", "loose.py": "step = 1"})
    write({"plugins/train/mine.py": "fall = 1 / 0", "plugins/train/broken.py": "\ndef f(:"})
    (link := Path("plugins/train/link.py")).symlink_to("../../loose.py")
    if "loose.py" in message and not link.is_symlink():
        pytest.skip("Wine makes no symbolic link")
    with pytest.raises(UserError, match=message):
        check(train={"lr": 0.1} | train)


def test_a_model_folder_cannot_choose_code_to_run(trial):
    write({"plugins/train/mine.py": "from os import mkdir"})
    write({"data/weights/theirs/code.py": "import os\nos.mkdir('ran')"})
    folder = Path("data/weights/theirs")
    shutil.copytree(trial(epochs=1).run().folder / "model", folder, dirs_exist_ok=True)
    check(model={"type": "os:mkdir", "args": {"path": "other"}})
    for name in ("os:mkdir", f"{MINE}:mkdir", "data.weights.theirs.code:f"):
        config = replace(
            read_model_config(folder), architecture=Architecture(name, {"path": "ran"})
        )
        write_model_config(folder, config)
        with pytest.raises(UserError, match="not choose code"):
            load_network(folder)
        with pytest.raises(UserError, match="not choose code"):
            find_pretrained(ModelParams(type="auto", pretrained=str(folder)))
    assert not Path("ran").exists()


def test_an_installed_backbone_loads_where_params_name_it(trial):
    model = {"type": "paddle.nn:Flatten", "args": {}}
    folder = trial(model, epochs=1).run().folder / "model"
    check(model=model)
    assert list(load_network(folder)[1].head.weight.shape) == [3 * 12 * 8, 7]


def test_a_plug_ins_own_missing_file_keeps_its_traceback():
    write({"plugins/train/mine.py": "def f(): open('absent.txt')"})
    with pytest.raises(FileNotFoundError), plain_errors():
        load_plugin("plugins.train.mine:f", "model")()
