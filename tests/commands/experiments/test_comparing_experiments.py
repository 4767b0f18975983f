import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from dvc.repo import Repo

from tests.support.commands import git
from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
from tests.support.projects import commit
from trainer.commands.experiments.store import open_store
from trainer.commands.main import main
from trainer.core.errors import UserError
from trainer.core.params import flatten, read_params

pytestmark = pytest.mark.slow


def stage(*_, **__):
    rng, skill = np.random.default_rng(0), read_params()["model"]["skill"]
    labels = made_labels(MIXED, 300, rng)
    logits = made_logits(MIXED, labels, rng, skill)
    evaluate(MIXED, labels, logits, np.arange(300) % 3, resamples=100)


PIPELINE = """
stages:
  evaluate:
    cmd: python stage.py
    deps: [stage.py]
    params: [model]
    outs: [artifacts/eval]
    metrics: [{metrics/eval.json: {cache: false}}]
"""


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    """A DVC project below a git root, with two experiments. The workspace holds the second."""
    top = tmp_path_factory.mktemp("experiments")
    folder = top / "project"
    folder.mkdir()
    files = {"stage.py": "", "dvc.yaml": PIPELINE, "params.yaml": "model: {skill: 2.0}\n"}
    for name, text in (files | {".gitignore": "/artifacts/\n"}).items():
        (folder / name).write_text(text)
    git(top, "init", "-q")
    git(top, "config", "user.name", "test")
    git(top, "config", "user.email", "test@example.invalid")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("dvc.stage.run._run", stage)
        Repo.init(subdir=True).close()
        commit(top)
        for name, skill in (("weak", 1.0), ("strong", 3.0)):
            with Repo() as repo:
                repo.experiments.run(params=[f"model.skill={skill}"], name=name)
    return top


@pytest.fixture
def run_compare(experiments, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(experiments, tmp_path / "copy") / "project")
    return lambda *args: CliRunner().invoke(main, ["compare", *args], catch_exceptions=False)


def test_two_dvc_experiments_are_compared_from_any_folder(run_compare, monkeypatch):
    recorded = flatten(json.loads(Path("metrics/eval.json").read_bytes())["test"])
    monkeypatch.chdir("metrics")
    words = " ".join(run_compare("weak", "strong").stdout.split())
    assert "model.skill 1.0 3.0" in words
    assert "B is better" in words
    assert "not training seeds" in words
    scores = json.loads(run_compare("weak", "workspace", "--json").stdout)
    assert list(scores["ma"]) == ["a", "b", "diff", "low", "high"]
    assert all(score["b"] == recorded[name] > score["a"] for name, score in scores.items())


def test_a_name_with_no_results_gets_a_hint(run_compare):
    unknown, bare = run_compare("weak", "strnog"), run_compare("HEAD", "weak")
    assert (unknown.exit_code, bare.exit_code) == (1, 1)
    assert "Did you mean 'strong'?" in unknown.stderr
    assert "dvc repro" in bare.stderr


def test_a_missing_cache_gets_a_hint_and_no_remote_is_read(run_compare, tmp_path):
    shutil.move(".dvc/cache", tmp_path / "remote")
    Path(".dvc/config").write_text(
        f"[core]\nremote = store\n['remote \"store\"']\nurl = {tmp_path / 'remote'}\n"
    )
    result = run_compare("weak", "strong")
    assert result.exit_code == 1
    assert "not in DVC's cache" in result.stderr
    assert "--fetch" in result.stderr


def test_fetch_needs_only_the_predictions_and_a_remote_in_the_workspace(run_compare, tmp_path):
    expected = run_compare("weak", "strong", "--json").stdout
    assert "needs a default remote" in run_compare("weak", "strong", "--fetch").stderr
    shutil.rmtree("artifacts")
    shutil.move(".dvc/cache", tmp_path / "remote")
    Path(".dvc/config").write_text(
        f"[core]\nremote = store\n['remote \"store\"']\nurl = {tmp_path / 'remote'}\n"
    )
    files = {file.parent.name + file.name: file for file in tmp_path.glob("remote/files/md5/*/*")}
    lists = [json.loads(file.read_bytes()) for file in files.values() if file.suffix == ".dir"]
    names = {entry["md5"]: entry["relpath"] for entries in lists for entry in entries}
    for digest, name in names.items():
        if name not in ("test.parquet", "trained.parquet"):
            files[digest].unlink()
    assert run_compare("weak", "workspace", "--json", "--fetch").stdout == expected
    assert "dvc push" in run_compare("weak", "strong", "--fetch", "--split", "val").stderr


def test_the_gate_exits_3_for_a_worse_model_alone(run_compare):
    failed = run_compare("strong", "weak", "--fail-if-worse", "--md")
    assert (failed.exit_code, failed.stdout[:15]) == (3, "The gate fails:")
    assert run_compare("strong", "weak").exit_code == 0
    assert run_compare("strong", "workspace", "--fail-if-worse").exit_code == 0
    assert run_compare("strong", "weak", "--fail-if-worse", "--margin", "nan").exit_code == 2


def test_a_side_is_a_list_or_a_pattern(run_compare):
    recorded = json.loads(Path("metrics/eval.json").read_bytes())["val"]
    scores = json.loads(run_compare("w*k,strong", "str*", "--json", "--split", "val").stdout)
    assert scores["ma"]["b"] == recorded["ma"]
    assert set(scores["ma"]) == {"a", "b", "diff", "low", "high", "sd_a"}
    assert "empty" in run_compare("weak,", "strong").stderr


def test_rank_goes_by_val_and_shows_no_test_score(run_compare):
    recorded = json.loads(Path("metrics/eval.json").read_bytes())
    text = CliRunner().invoke(main, ["rank", "--by", "ma"], catch_exceptions=False).stdout
    assert f"strong 3.0 {recorded['val']['ma']:.2f} best" in " ".join(text.split())
    assert f"{recorded['test']['ma']:.2f}" not in text
    assert text.endswith("oarlock compare weak strong\n  dvc exp apply strong\n")


def test_results_that_are_older_than_the_params_get_a_note(run_compare):
    Path("params.yaml").write_text("model: {skill: 9.0}\n")
    result = run_compare("weak", "workspace", "--json")
    assert "older than its params.yaml (model.skill)" in result.stderr
    assert run_compare("weak", "workspace", "--fail-if-worse").exit_code == 1


def test_each_revisions_folder_is_copied_to_a_place_of_its_own(run_compare, tmp_path):
    path = Path("artifacts/eval")
    with open_store() as store:
        folders = [store.folder(name, path, tmp_path) for name in ("weak", "strong", "workspace")]
        with pytest.raises(UserError, match="artifacts/release of 'weak': not in DVC's cache"):
            store.folder("weak", Path("artifacts/release"), tmp_path)
    weak, strong, workspace = ((folder / "test.parquet").read_bytes() for folder in folders)
    assert weak != strong == workspace
