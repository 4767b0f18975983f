"""Running the real git, dvc and oarlock in a project."""

import os
import re
import subprocess
import sys
from pathlib import Path

from trainer.core.yaml12 import dump_yaml, read_yaml

ROOT = Path(__file__).parents[2]
STAGES = ["prepare", "train", "evaluate", "report"]


def environment(package=ROOT):
    """`package` is the folder whose Oarlock counts as the installed one."""
    identity = {f"GIT_{w}_{k}": "test" for w in ("AUTHOR", "COMMITTER") for k in ("NAME", "EMAIL")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # Without bytecode, each stage would compile its copy of the code anew.
    python = {"PYTHONPATH": str(package), "PYTHONDONTWRITEBYTECODE": ""}
    return os.environ | identity | python | {"PATH": path}


def run(folder, *command, check=True, package=ROOT):
    """What the command printed; where it must fail, its errors too."""
    if command[0] == "oarlock":
        command = (sys.executable, "-m", *command)
    result = subprocess.run(
        command, cwd=folder, env=environment(package), capture_output=True, text=True
    )
    assert (result.returncode == 0) == check, result.stdout + result.stderr
    return result.stdout if check else result.stdout + result.stderr


def ran(output):
    """Those of STAGES that `dvc repro` ran."""
    return [name for name in re.findall(r"Running stage '(\w+)'", output) if name in STAGES]


def edit(folder, section, **values):
    params = read_yaml(folder / "params.yaml")
    params[section] |= values
    (folder / "params.yaml").write_text(dump_yaml(params))


def commit(folder, message="Baseline"):
    run(folder, "git", "add", "-A")
    run(folder, "git", "commit", "-qm", message)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def append(file, text):
    file.write_text(file.read_text() + text)
