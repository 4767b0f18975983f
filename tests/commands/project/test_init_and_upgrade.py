import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dvc.api
import numpy as np
import paddle
import pytest

import oarlock
from tests.support import projects
from tests.support.commands import CLASS_FOLDERS, git, photos, run
from tests.support.projects import append, contents
from trainer.commands.params_check import checked_params
from trainer.commands.project import files as project_files
from trainer.commands.project.carried import carried_names
from trainer.core.files import atomic_file, files_under
from trainer.core.yaml12 import read_yaml

ROOT = Path(__file__).parents[3]


def test_help_imports_nothing_heavy_and_the_public_names_are_these():
    command = [sys.executable, "-X", "importtime", "-m", "oarlock", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "predict" in result.stdout
    assert not any(name in result.stderr for name in ("paddle", "numpy", "dvc"))
    assert [n for n in dir(oarlock) if n in oarlock.__all__] == sorted(
        ["Prediction", "Predictor", "UserError", "__version__"]
    )


def test_a_new_project_is_committed_with_no_git_identity_and_has_what_dvc_needs():
    assert "dvc repro" in run("init", "p")
    assert git("p", "status", "--porcelain") == ""
    tracked = git("p", "ls-files").split()
    for stage in read_yaml(Path("p/dvc.yaml"))["stages"].values():
        for dep in (d for d in stage["deps"] if not d.startswith(("$", "artifacts", "metrics"))):
            assert any(name.startswith(dep) for name in tracked), dep
    assert Path("p/params.yaml").read_bytes() == (ROOT / "params.yaml").read_bytes()
    assert "oarlock upgrade" in run("init", "p", ok=False)


def test_a_new_project_holds_little_python_and_pins_what_decides_the_bytes():
    run("init", "p")
    assert sum(len(file.read_text().splitlines()) for file in Path("p").rglob("*.py")) < 100
    pins = Path("p/requirements.txt").read_text().splitlines()
    assert {f"numpy=={np.__version__}", f"paddlepaddle=={paddle.__version__}"} <= {
        line.replace("-gpu", "") for line in pins
    }
    assert pins[1].startswith("oarlock @ file://")
    assert sys.version.startswith(Path("p/.python-version").read_text().strip() + ".")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_photo_whose_name_is_not_utf_8_is_named():
    photos("photos", (8, 8), [*CLASS_FOLDERS, os.fsdecode(b"cat/caf\xe9.png")])
    assert r"cat/caf\xe9.png" in run("init", "p", "--data", "photos", ok=False)
    assert not Path("p").exists()


@pytest.mark.parametrize(
    ("origin", "line"),
    [
        ({"url": "file:///w/o.whl", "archive_info": {}}, "oarlock @ file:///w/o.whl"),
        (
            {"url": "https://git.invalid/o.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "oarlock @ git+https://git.invalid/o.git@abc",
        ),
        (None, "# oarlock "),
    ],
)
def test_requirements_name_the_source_that_pip_recorded_and_never_an_index(
    origin, line, monkeypatch
):
    found = SimpleNamespace(version="2.0", read_text=lambda _: origin and json.dumps(origin))
    monkeypatch.setattr(project_files, "distribution", lambda _: found)
    (text,) = project_files.requirements_file(Path()).values()
    assert text.decode().splitlines()[1].startswith(line)


@pytest.mark.slow
def test_a_stage_refuses_other_installed_code_until_the_project_is_upgraded():
    run("init", "p")
    Path("p/.oarlock/report.sha256").write_text("0" * 64)
    stage = (sys.executable, "-m", "stages.report")
    refusal = projects.run("p", *stage, check=False)
    assert "pip install -r requirements.txt" in refusal
    assert "oarlock upgrade" in refusal
    assert projects.run("p", "oarlock", "upgrade").startswith("Updated: .oarlock/report.sha256\n")
    assert "is missing. Run `dvc repro`" in projects.run("p", *stage, check=False)


def test_a_clone_that_converts_line_ends_gets_each_dependency_unchanged():
    run("init", "p")
    git(".", "clone", "-q", "-c", "core.autocrlf=true", "p", "q")
    assert b"\r\n" in Path("q/params.yaml").read_bytes()
    stages = read_yaml(Path("q/dvc.yaml"))["stages"].values()
    deps = ["data/sample", *(dep for stage in stages for dep in stage["deps"])]
    files = [file for dep in deps for file in files_under(Path("p", dep))]
    assert len(files) > 10
    for file in files:
        assert ("q" / file.relative_to("p")).read_bytes() == file.read_bytes()


def test_in_an_existing_repository_no_file_and_no_history_changes():
    git(".", "init", "-q", "mine")
    for name in (".gitignore", "README.md", "requirements.txt", "docs/install.md"):
        Path("mine", name).parent.mkdir(exist_ok=True)
        Path("mine", name).write_text("data/\n")
    before = contents("mine")
    assert "staged" in run("init", "mine")
    assert contents("mine").items() >= before.items()
    assert git("mine", "rev-list", "--all") == ""
    assert "data/sample/labels.parquet" in git("mine", "ls-files")
    assert git("mine", "check-ignore", "runs/a", "plugins/train/__pycache__/a.pyc").count("\n") == 2
    assert "numpy==" in Path("mine/requirements-oarlock.txt").read_text()
    run("init", "mine/sub")
    assert not Path("mine/sub/.git").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["taken"], "already has params.yaml"),
        (["p", "--recipe", "finetun"], "Did you mean 'finetune'"),
        (["p", "--recipe", "distill"], "needs a trained model to teach"),
        (["p", "--data", "absent"], "does not exist"),
        (["photos/p", "--data", "photos"], "within its data"),
        ([".", "--data", "data"], "needs data/ for files of its own"),
    ],
)
def test_a_refusal_writes_nothing(args, message):
    photos("photos", (8, 8), CLASS_FOLDERS)
    photos("data", (8, 8), CLASS_FOLDERS)
    Path("taken").mkdir()
    Path("taken/params.yaml").write_text("mine")
    before = contents(".")
    assert message in run("init", *args, ok=False)
    assert contents(".") == before


def test_class_folders_outside_the_project_get_an_absolute_path_and_keep_the_comments():
    photos("my photos: #1", (20, 20), CLASS_FOLDERS)
    assert "Recipe: convnet" in run("init", "p", "--data", "my photos: #1", "--recipe", "convnet")
    params = checked_params(Path("p/params.yaml"))
    assert params.data.path == str(Path("my photos: #1").resolve())
    assert (params.data.labels, params.data.attributes) == (None, [])
    assert params.model.image_size == [20, 20]
    assert dvc.api.params_show("params.yaml", repo="p")["data"]["path"] == params.data.path
    comments = [
        line.partition(" # ")[2] for line in (ROOT / "params.yaml").read_text().splitlines()
    ]
    assert all(comment in Path("p/params.yaml").read_text() for comment in comments)


@pytest.mark.slow
def test_a_table_inside_the_project_is_tracked_by_dvc_and_its_columns_are_found():
    photos("p/shop", (140, 70), [f"{n}.jpg" for n in range(12)])
    rows = [f"{n}.jpg,{('shoe', 'bag')[n % 2]},{n % 3 == 0}" for n in range(12)]
    Path("p/shop/items.csv").write_text("\n".join(["file,category,no", *rows]))
    assert "huggingface.co" in run("init", "p", "--data", "p/shop")
    params = checked_params(Path("p/params.yaml"))
    assert (params.data.path, params.data.image, params.data.label) == ("shop", "file", "category")
    height, width = params.model.image_size
    assert params.data.attributes == ["no"] and height / width == pytest.approx(2, abs=0.15)
    assert "shop.dvc" in git("p", "ls-files")
    assert git("p", "status", "--porcelain") == ""


@pytest.mark.parametrize("recipe", ["probe", "par"])
def test_a_recipe_starts_on_the_sample(recipe):
    run("init", "p", "--recipe", recipe)
    params = checked_params(Path("p/params.yaml"))
    assert params.data == checked_params(ROOT / "params.yaml").data
    assert params.train == checked_params(ROOT / f"recipes/{recipe}.yaml").train


@pytest.fixture
def newer(tmp_path, monkeypatch):
    """A copy of the carried files, to be changed as a later release would."""
    run("init", "p")
    for name in carried_names(ROOT):
        (tmp_path / "newer" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "newer" / name)
    for module in ("core.code", "commands.project.files", "commands.upgrade"):
        monkeypatch.setattr(f"trainer.{module}.ROOT", tmp_path / "newer")
    monkeypatch.chdir("p")
    return tmp_path / "newer"


def test_upgrade_replaces_only_what_the_user_has_not_edited(newer):
    for name in ("stages/train.py", "stages/report.py", "trainer/report/config.py"):
        append(newer / name, "# newer\n")
    for name in ("stages/report.py", "requirements.txt"):
        append(Path(name), "mine\n")
    (newer / "recipes/extra.yaml").write_text("")
    (newer / "recipes/mae.yaml").unlink()
    before = contents(".")
    assert "stages/train.py" in run("upgrade", "--dry-run")
    assert contents(".") == before
    assert "this version changes them: stages/report.py\n" in run("upgrade")
    assert sorted(git(".", "status", "--porcelain").splitlines()) == [
        " D recipes/mae.yaml",
        " M .oarlock/project.json",
        " M .oarlock/report.sha256",
        " M requirements.txt",
        " M stages/report.py",
        " M stages/train.py",
        "?? recipes/extra.yaml",
    ]
    assert Path("stages/train.py").read_text().endswith("# newer\n")
    for name in ("stages/report.py", "requirements.txt"):
        assert Path(name).read_bytes() == before[Path(name)]


def test_upgrade_adds_new_dependencies_to_an_edited_pipeline_and_keeps_the_edits(newer):
    for file, dep in ((Path("dvc.yaml"), "lib  # mine"), (newer / "dvc.yaml", "newer")):
        line = "      - plugins/prepare\n"
        file.write_text(file.read_text().replace(line, f"{line}      - {dep}\n"))
    run("upgrade")
    assert read_yaml(Path("dvc.yaml"))["stages"]["prepare"]["deps"][-3:] == [
        "lib",
        "curation",
        "newer",
    ]
    assert "# mine" in Path("dvc.yaml").read_text()


@pytest.mark.parametrize("fault", ["params", "disk"])
def test_a_failed_upgrade_changes_nothing(newer, monkeypatch, fault):
    for name in ("recipes/par.yaml", "stages/train.py"):
        append(newer / name, "# newer\n")
    (newer / "plugins/more").mkdir()
    (newer / "plugins/more/__init__.py").touch()
    if fault == "params":
        append(Path("params.yaml"), "trian: {}\n")
    else:

        def full(path):
            if path.name == "train.py":
                raise OSError(errno.ENOSPC, "full")
            return atomic_file(path)

        monkeypatch.setattr("trainer.commands.project.files.atomic_file", full)
    before = contents(".")
    assert ("trian" if fault == "params" else "disk is full") in run("upgrade", ok=False)
    assert contents(".") == before


def test_upgrade_adds_new_keys_and_changes_no_value_in_force(newer):
    text = (
        "data:\n  path: photos  # mine\ntrain:\n  lr: 1e-05\n  optimizer: {type: SGD, args: {}}\n"
    )
    Path("params.yaml").write_text(text)
    before = checked_params()
    assert "data.attributes" in run("upgrade")
    assert checked_params() == before
    after = read_yaml(Path("params.yaml"))
    assert after["train"].keys() == read_yaml(ROOT / "params.yaml")["train"].keys()
    assert (after["data"]["attributes"], after["train"]["optimizer"]["args"]) == ([], {})
    assert all(note in Path("params.yaml").read_text() for note in ("# mine", "# height, width"))
    assert "Nothing to change" in run("upgrade")


def test_upgrade_never_goes_back_a_version(newer):
    record = json.loads(Path(".oarlock/project.json").read_bytes())
    Path(".oarlock/project.json").write_text(json.dumps(record | {"oarlock": "99.0.0"}))
    assert "Install the newer one" in run("upgrade", ok=False)
