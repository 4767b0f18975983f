"""Making a new project's folder a git and DVC repository, or part of the one around it."""

import os
import subprocess
import sys
from pathlib import Path

from ...core.errors import UserError

_STAND_INS = {"user.name": "Oarlock", "user.email": "oarlock@localhost"}


def put_under_git(project: Path, names: list[str], data: Path | None) -> list[str]:
    """Track the files `names`, and `data`, a folder in the project. Gives notes for the user."""
    inside = _git(project, "rev-parse", "--show-toplevel").returncode == 0
    fresh = not inside or _git(project, "check-ignore", "--quiet", "dvc.yaml").returncode == 0
    if fresh:
        _must(_git(project, "init", "--quiet"))
    notes = _stand_in_identity(project, fresh)
    name = data.as_posix() if data else ""
    if data and not _git(project, "ls-files", "--", name, f"{name}.dvc").stdout:
        # A queued experiment runs in a copy that has only what git or DVC tracks.
        track_with_dvc(project, data)
        notes.append(f"DVC now tracks {name}, through {name}.dvc.")
    # --force: a pattern such as `data/` or `*.json` in the user's ignore files would lose some.
    _must(_git(project, "add", "--force", "--", *names))
    message = "Start an Oarlock project"
    if not fresh or _git(project, "commit", "--quiet", "--message", message).returncode:
        notes.append("The new files are staged in git. Commit them before `dvc exp run`.")
    return notes


def track_with_dvc(project: Path, path: Path) -> None:
    """`dvc add` a path in the project, and stage the files that this writes."""
    _must(_run(project, sys.executable, "-m", "dvc", "add", "--quiet", "--", str(path)))
    ignore = (path.parent / ".gitignore").as_posix()
    names = [f"{path.as_posix()}.dvc", *([ignore] if (project / ignore).exists() else [])]
    _must(_git(project, "add", "--force", "--", *names))


def _stand_in_identity(project: Path, fresh: bool) -> list[str]:
    """DVC keeps experiments as commits, which need a name and an address."""
    absent = [key for key in _STAND_INS if not _git(project, "config", key).stdout.strip()]
    if not absent:
        return []
    commands = "`git config user.name NAME` and `git config user.email ADDRESS`"
    if not fresh:
        return [f"git has no identity, and `dvc exp run` needs one: run {commands}."]
    for key in absent:
        _must(_git(project, "config", "--local", key, _STAND_INS[key]))
    return [f"git has no identity, so this project has a stand-in. Set yours with {commands}."]


def _git(project: Path, *args: str) -> subprocess.CompletedProcess[str]:
    literal = [] if args[0] in ("check-ignore", "commit") else ["--literal-pathspecs"]
    return _run(project, "git", *literal, *args)


def _run(project: Path, *command: str) -> subprocess.CompletedProcess[str]:
    # Inside a git hook these name another repository.
    other = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in other}
    return subprocess.run(
        command, cwd=project, env=env, capture_output=True, encoding="utf-8", errors="replace"
    )


def _must(result: subprocess.CompletedProcess[str]) -> None:
    if result.returncode:
        raise UserError(
            "The project's files are written, but setting up git and DVC failed:\n"
            f"{result.stderr.strip()}\nFix that, then `git add` the files and commit them."
        )
