"""A project's folder: finding it, and making it a git and DVC repository, or part of one."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from ...core.errors import UserError
from ...core.paths import find_project

_STAND_INS = {"user.name": "Oarlock", "user.email": "oarlock@localhost"}
# --force: a pattern such as `data/` or `*.json` in the user's ignore files would lose some.
_ADD = ("--literal-pathspecs", "add", "--force", "--")


def require_project() -> Path:
    if (project := find_project()) is None:
        raise UserError("There is no dvc.yaml here or above. Run this in a project.")
    return project


def put_under_git(project: Path, names: list[str], data: Path | None) -> list[str]:
    """Track the files `names`, and `data`, a folder in the project. Gives notes for the user."""
    git, notes = partial(_run, project, "git"), []
    outside = git("rev-parse", "--show-toplevel", may_fail=True) is None
    if fresh := outside or git("check-ignore", "dvc.yaml", may_fail=True):
        git("init", "--quiet")
    # DVC keeps experiments as commits, which need a name and an address.
    absent = [key for key in _STAND_INS if not git("config", key, may_fail=True)]
    commands = "`git config user.name NAME` and `git config user.email ADDRESS`"
    if absent and fresh:
        for key in absent:
            git("config", "--local", key, _STAND_INS[key])
        notes.append(f"git has no identity, so a stand-in is set here. Set yours with {commands}.")
    elif absent:
        notes.append(f"git has no identity, and `dvc exp run` needs one: run {commands}.")
    name = data.as_posix() if data else ""
    if data and not git("--literal-pathspecs", "ls-files", "--", name, f"{name}.dvc"):
        # A queued experiment runs in a copy that has only what git or DVC tracks.
        track_with_dvc(project, data)
        notes.append(f"DVC now tracks {name}, through {name}.dvc.")
    git(*_ADD, *names)
    if not fresh or git("commit", "-qm", "Start an Oarlock project", may_fail=True) is None:
        notes.append("The new files are staged in git. Commit them before `dvc exp run`.")
    return notes


def track_with_dvc(project: Path, path: Path) -> None:
    """`dvc add` a path in the project, and stage the files that this writes."""
    _run(project, sys.executable, "-m", "dvc", "add", "--quiet", "--", str(path))
    names = (f"{path.as_posix()}.dvc", (path.parent / ".gitignore").as_posix())
    _run(project, "git", *_ADD, *(name for name in names if (project / name).exists()))


def run_in(folder: Path, *command: str, **more: str) -> subprocess.CompletedProcess[str]:
    """On the folder's own repository, though a git hook's environment names another."""
    other = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in other} | more
    run = partial(subprocess.run, capture_output=True, encoding="utf-8", errors="surrogateescape")
    return run(command, cwd=folder, env=env)


def _run(project: Path, *command: str, may_fail: bool = False) -> str | None:
    """What it printed, or None where it failed."""
    result = run_in(project, *command)
    if result.returncode and not may_fail:
        raise UserError(
            "The project's files are written, but setting up git and DVC failed:\n"
            + result.stderr.strip(),
            hint="Fix that, then `git add` the files and commit them.",
        )
    return None if result.returncode else result.stdout.strip()
