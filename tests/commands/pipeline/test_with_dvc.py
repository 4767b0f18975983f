"""The real dvc over a tiny project. Only the tests of a clone start its processes."""

import json
import shutil

import pytest
from dvc.api import exp_show
from dvc.repo import Repo

from tests.support.dvc_here import experiment, repro
from tests.support.internals import run_stage
from tests.support.projects import ROOT, STAGES, append, commit, edit, ran, run
from trainer.commands.doctor.trial import DATA, MODEL, TRAIN, make_photos
from trainer.commands.params_check import check_ahead, checked_params
from trainer.core import paths
from trainer.core.errors import UserError

pytestmark = pytest.mark.slow

CARRIED = ["oarlock", "stages", "trainer", "plugins", "curation", "data/weights"]
CARRIED_FILES = ["dvc.yaml", ".dvc/config", ".dvc/.gitignore", ".gitignore", ".dvcignore"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name in CARRIED:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / ".dvc").mkdir()
    for name in [*CARRIED_FILES, "params.yaml"]:
        shutil.copy(ROOT / name, folder / name)
    make_photos(folder / "photos")
    edit(folder, "data", **DATA, path="photos")
    edit(folder, "model", **MODEL)
    edit(folder, "train", **TRAIN, threads=1)
    run(folder, "git", "init", "-q")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert repro() == STAGES
    commit(folder)
    return folder


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "project"))
    return tmp_path / "project"


def test_only_what_changed_runs_and_a_clone_runs_its_own_code_and_template(project):
    edit(project, "runtime", workers=3)
    append(project / "trainer/commands/predict.py", "# edited\n")
    append(project / "trainer/report/page.py", "print('my trainer')\n")
    (project / "plugins/report/templates").mkdir()
    (project / "plugins/report/templates/page.css").write_text("body { color: teal }")
    output = run(project, "dvc", "repro")
    assert ran(output) == ["report"] and "my trainer" in output
    assert "color: teal" in (project / "artifacts/report/index.html").read_text()
    with Repo() as repo:
        assert repo.status() == {}
    edit(project, "evaluate", threshold=0.9)
    with Repo() as repo:
        assert set(repo.status()) == {"params", "evaluate", "report"}


def test_a_param_named_size_reruns_its_stage_and_its_old_value_is_cached(project, capsys):
    def packed_size():
        return json.loads((project / "artifacts/data/pack.json").read_bytes())["pack"]["size"]

    assert experiment("prepare", "data.pack.size=4") == ["prepare"] and packed_size() == 4
    check_ahead(checked_params(), paths.DATA)
    assert "enlarged again. Raise data.pack.size" in capsys.readouterr().out
    run(project, "git", "checkout", "params.yaml")
    assert repro("train") == [] and packed_size() == 256


def test_an_experiment_that_lacks_local_weights_is_told_to_add_them(project, tmp_path, monkeypatch):
    (tmp_path / "real/data/weights/old").mkdir(parents=True)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "real"))  # as in a queued experiment's copy
    edit(project, "model", pretrained="data/weights/old")
    with pytest.raises(UserError, match="Run `dvc add data/weights/old`"):
        check_ahead(checked_params(), paths.DATA)


def test_local_weights_stay_out_of_git_and_reach_a_queue_once_dvc_has_them(project, capsys):
    shutil.copytree(project / "artifacts/release", project / "data/weights/old")
    (project / "data/weights/old/.cache").mkdir()
    (project / "data/weights/old/.cache/lock").touch()
    change = ("model.pretrained=data/weights/old", "train.epochs=1")
    with Repo() as repo:
        repo.add("data/weights/old")
    assert (
        f"nfiles: {len(list(project.glob('artifacts/release/*')))}"
        in (project / "data/weights/old.dvc").read_text()
    )
    commit(project, "Add weights")
    assert experiment("train", *change, name="aside", tmp_dir=True) == ["train"]
    assert "dvc add" not in capsys.readouterr().out
    names = [json.loads(path.read_text())["name"] for path in project.glob("runs/*/run.json")]
    assert sorted(names) == ["aside", "workspace"]  # kept in the real project
    assert "safetensors" not in run(project, "git", "log", "--all", "--name-only")


def test_an_experiment_shows_in_metrics_and_plots_and_can_be_undone(project):
    before = (project / "metrics/eval.json").read_bytes()
    assert experiment("evaluate", "train.lr=3e-5", name="low") == ["train", "evaluate"]
    with Repo() as repo:
        assert repo.metrics.diff()["diff"]["metrics/eval.json"]["test.loss"]["diff"] > 0
    assert {row["Experiment"]: row["train.lr"] for row in exp_show()}["low"] == 3e-5
    plots = json.loads(run(project, "dvc", "plots", "diff", "--json"))
    assert not plots.get("errors")
    for name in ("loss", "metrics/plots/history.csv", "metrics/plots/confusion.csv"):
        (plot,) = (value for key, value in plots["data"].items() if key.endswith(name))
        assert sorted(plot[0]["revisions"]) == ["HEAD", "workspace"]
    edit(project, "train", lr=TRAIN["lr"])
    assert "train" not in repro("evaluate")  # it comes from the run cache
    assert (project / "metrics/eval.json").read_bytes() == before


def test_a_slip_that_only_evaluate_would_meet_stops_the_run_before_training(project, capsys):
    edit(project, "evaluate", attributes=["brigth"])
    with pytest.raises(SystemExit):
        run_stage("train")
    said = capsys.readouterr()
    assert "no attribute 'brigth'. Did you mean 'bright'?" in said.err
    assert "Training" not in said.out


def test_a_forced_run_in_a_clone_gives_the_same_lock_and_a_pull_is_clean(
    project, tmp_path, monkeypatch
):
    with Repo() as repo, repo.config.edit() as config:
        config["core"]["remote"] = "store"
        config["remote"]["store"] = {"url": str(tmp_path / "store")}
    run(project, "git", "commit", "-qam", "Add a remote")
    with Repo() as repo:
        repo.push()
    clone = tmp_path / "some where else"
    run(tmp_path, "git", "clone", "-q", str(project), str(clone))
    with Repo(str(clone)) as repo:
        repo.pull()
        assert repo.status() == {}
    edit(clone, "runtime", workers=0, checkpoint_seconds=0.01)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as in this process
    output = run(clone, "dvc", "repro", "-f")
    assert len(ran(output)) == 4
    assert (clone / "dvc.lock").read_text() == (project / "dvc.lock").read_text()
