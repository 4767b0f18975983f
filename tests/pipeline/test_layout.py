"""dvc.yaml against the real imports, and the direction of those imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from trainer.core.yaml12 import read_yaml

ROOT = Path(__file__).parents[2]
STAGES = read_yaml(ROOT / "dvc.yaml")["stages"]
LAYERS = [
    {"core"},
    {"scoring"},
    {"data", "models", "runtime"},
    {"ingest", "training", "evaluation", "reporting", "serving"},
    {"doctor"},
]


def imported(file):
    """The modules that a file imports, wherever in it."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def reachable(file, seen):
    for name in imported(file):
        path = ROOT / f"{name.replace('.', '/')}.py"
        if name not in seen and name != "trainer.pipeline.check":
            seen.add(name)
            if path.is_file():
                reachable(path, seen)
    return seen


def packages(names):
    return {name.split(".")[1] for name in names if name.startswith("trainer.")}


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_depends_on_exactly_the_packages_that_it_imports(stage):
    deps = STAGES[stage]["deps"]
    listed = {dep.split("/")[1] for dep in deps if dep.startswith("trainer/")}
    assert listed == packages(reachable(ROOT / "stages" / f"{stage}.py", set()))
    assert f"stages/{stage}.py" in deps
    assert "stages/check.py" not in deps
    assert "runtime" not in STAGES[stage]["params"]


def test_imports_point_one_way():
    height = {package: level for level, layer in enumerate(LAYERS) for package in layer}
    for file in ROOT.glob("trainer/*/**/*.py"):
        own = file.relative_to(ROOT).parts[1]
        assert all(height[other] <= height[own] for other in packages(imported(file))), file


@pytest.mark.parametrize("package", ["core", "scoring", "ingest", "data", "reporting"])
def test_light_packages_never_reach_paddle(package):
    for file in ROOT.glob(f"trainer/{package}/**/*.py"):
        assert "paddle" not in reachable(file, set()), file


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
