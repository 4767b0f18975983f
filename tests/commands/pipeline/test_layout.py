"""dvc.yaml against the real imports. import-linter holds their direction."""

import ast
import subprocess
import sys

import grimp
import pytest

from tests.support.projects import ROOT
from trainer.core.yaml12 import read_yaml

STAGES = read_yaml(ROOT / "dvc.yaml")["stages"]
CALLS = ROOT / "trainer/commands/stage.py"


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("trainer", include_external_packages=True, cache_dir=None)


@pytest.mark.parametrize("stage", ["prepare", "train", "evaluate", "report"])
def test_a_stage_depends_on_exactly_the_packages_that_it_imports(stage, imports):
    cases = (n for n in ast.walk(ast.parse(CALLS.read_bytes())) if isinstance(n, ast.match_case))
    (case,) = (one for one in cases if ast.unparse(one.pattern) == repr(stage))
    called = {f"trainer.{n.module}" for n in case.body if isinstance(n, ast.ImportFrom)}
    reached = called.union(*map(imports.find_upstream_modules, called))
    files = {name.replace(".", "/") + "/" for name in reached if name.startswith("trainer.")}
    deps = STAGES[stage]["deps"]
    listed = {dep for dep in deps if dep.startswith("trainer/")}
    listed.remove(CALLS.relative_to(ROOT).as_posix())
    covered = {
        dep: {file for file in files if file.startswith(dep.removesuffix(".py") + "/")}
        for dep in listed
    }
    assert all(covered.values()), "a dependency that the stage never imports"
    assert set().union(*covered.values()) == files
    assert f"stages/{stage}.py" in deps
    assert "runtime" not in STAGES[stage]["params"]


def test_packages_that_say_no_paddle_never_reach_it(imports):
    light = [
        f.parent for f in ROOT.glob("trainer/**/__init__.py") if "No Paddle" in f.read_text("utf-8")
    ]
    assert {"core", "ingest"} < {folder.name for folder in light}
    for folder in light:
        package = ".".join(folder.relative_to(ROOT).parts)
        assert "paddle" not in imports.find_upstream_modules(package, as_package=True), package


def test_every_library_that_is_imported_is_declared(imports):
    declared = (ROOT / "pyproject.toml").read_text("utf-8").lower().replace("-", "_")
    other_names = {"cv2": "opencv", "PIL": "pillow", "yaml": "pyyaml"}
    for name in imports.modules - sys.stdlib_module_names:
        if not name.startswith("trainer"):
            assert f'"{other_names.get(name, name)}' in declared, name


def test_a_python_without_the_packages_is_told_to_activate_the_environment():
    command = [sys.executable, "-S", "-m", "stages.prepare"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Activate the environment" in result.stderr


def test_bad_params_are_refused_without_loading_paddle(tmp_path):
    (tmp_path / "params.yaml").write_text("train: {lr: fast}\n")
    command = [sys.executable, "-X", "importtime", "-m", "stages.train"]
    environment = {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Error: params.yaml:" in result.stderr
    assert "Traceback" not in result.stderr
    assert " paddle\n" not in result.stderr
