"""The real dvc over a tiny project."""

import json
import re
import shutil

import pytest

from tests.support.projects import ROOT, STAGES, append, commit, edit, ran, run
from trainer.commands.doctor.trial import DATA, MODEL, TRAIN, make_photos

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
    assert ran(run(folder, "dvc", "repro")) == STAGES
    commit(folder)
    return folder


@pytest.fixture
def project(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "project")


def test_only_what_changed_runs_and_a_clone_runs_its_own_code_and_template(project):
    edit(project, "evaluate", threshold=0.9)
    edit(project, "runtime", workers=3)
    append(project / "trainer/commands/predict.py", "# edited\n")
    append(project / "trainer/report/page.py", "print('my trainer')\n")
    (project / "plugins/report/templates").mkdir()
    (project / "plugins/report/templates/page.css").write_text("body { color: teal }")
    output = run(project, "dvc", "repro")
    assert ran(output) == ["evaluate", "report"] and "my trainer" in output
    assert "color: teal" in (project / "artifacts/report/index.html").read_text()
    assert ran(run(project, "dvc", "repro")) == []


def test_a_param_named_size_reruns_its_stage_and_its_old_value_comes_from_the_run_cache(project):
    def packed_size():
        return json.loads((project / "artifacts/data/pack.json").read_bytes())["pack"]["size"]

    output = run(project, "dvc", "exp", "run", "-S", "data.pack.size=4", "train")
    assert ran(output) == ["prepare", "train"] and packed_size() == 4
    assert "enlarged again. Raise data.pack.size" in output
    run(project, "git", "checkout", "params.yaml")
    assert ran(run(project, "dvc", "repro", "train")) == [] and packed_size() == 256


def test_local_weights_stay_out_of_git_and_reach_a_queue_once_dvc_has_them(project):
    shutil.copytree(project / "artifacts/release", project / "data/weights/old")
    (project / "data/weights/old/.cache").mkdir()
    (project / "data/weights/old/.cache/lock").touch()
    change = ("-S", "model.pretrained=data/weights/old", "-S", "train.epochs=1")
    hint = "Run `dvc add data/weights/old`"
    assert hint in run(project, "dvc", "exp", "run", "--temp", *change, check=False)
    run(project, "dvc", "add", "data/weights/old")
    assert (
        f"nfiles: {len(list(project.glob('artifacts/release/*')))}"
        in (project / "data/weights/old.dvc").read_text()
    )
    commit(project, "Add weights")
    output = run(project, "dvc", "exp", "run", "--temp", "-n", "aside", *change, "train")
    assert "dvc add" not in output
    names = [json.loads(path.read_text())["name"] for path in project.glob("runs/*/run.json")]
    assert sorted(names) == ["aside", "workspace"]  # kept in the real project
    assert "safetensors" not in run(project, "git", "log", "--all", "--name-only")


def test_an_experiment_shows_in_metrics_and_plots_and_can_be_undone(project):
    before = (project / "metrics/eval.json").read_bytes()
    assert "prepare" not in ran(
        run(project, "dvc", "exp", "run", "-n", "low", "-S", "train.lr=3e-5")
    )
    change = json.loads(run(project, "dvc", "metrics", "diff", "--json"))["metrics/eval.json"]
    assert change["test.loss"]["diff"] > 0
    assert re.search(r"low.*3e-05", run(project, "dvc", "exp", "show", "--csv"))
    plots = json.loads(run(project, "dvc", "plots", "diff", "--json"))
    assert not plots.get("errors")
    for name in ("loss", "metrics/plots/history.csv", "metrics/plots/confusion.csv"):
        (plot,) = (value for key, value in plots["data"].items() if key.endswith(name))
        assert sorted(plot[0]["revisions"]) == ["HEAD", "workspace"]
    edit(project, "train", lr=TRAIN["lr"])
    output = run(project, "dvc", "repro")
    assert "Stage 'train' is cached" in output
    assert "train" not in ran(output)
    assert (project / "metrics/eval.json").read_bytes() == before


def test_a_slip_that_only_evaluate_would_meet_stops_the_run_before_training(project):
    edit(project, "train", lr=0.02)
    edit(project, "evaluate", attributes=["brigth"])
    output = run(project, "dvc", "repro", check=False)
    assert "no attribute 'brigth'. Did you mean 'bright'?" in output
    assert "Training" not in output and "Traceback" not in output


def test_a_forced_run_in_a_clone_gives_the_same_lock_and_a_pull_is_clean(project, tmp_path):
    run(project, "dvc", "remote", "add", "-d", "store", str(tmp_path / "store"))
    run(project, "git", "commit", "-qam", "Add a remote")
    run(project, "dvc", "push")
    clone = tmp_path / "some where else"
    run(tmp_path, "git", "clone", "-q", str(project), str(clone))
    run(clone, "dvc", "pull")
    assert json.loads(run(clone, "dvc", "status", "--json")) == {}
    edit(clone, "runtime", workers=0, checkpoint_seconds=0.01)
    output = run(clone, "dvc", "repro", "-f")
    assert len(ran(output)) == 4
    assert (clone / "dvc.lock").read_text() == (project / "dvc.lock").read_text()
