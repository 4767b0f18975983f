"""Reading a run out of DVC: an experiment, a git revision or the workspace."""

import logging
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.core.errors import UserError, listed, nearest
from trainer.core.params import flatten
from trainer.core.predictions import Predictions, read_predictions
from trainer.core.yaml12 import load_yaml

WORKSPACE = "workspace"
_PREDICTIONS = "artifacts/eval/test.parquet"
_STAGES = ("prepare", "train", "evaluate")


@dataclass(frozen=True)
class Run:
    name: str
    predictions: Predictions
    params: dict[str, Any]  # under dotted keys
    inputs: dict[str, str]  # the hash of each code or data dependency
    notes: list[str]


def load_run(name: str) -> Run:
    """Params come from dvc.lock, which holds the ones that made the predictions."""
    root = _project()
    files = _Workspace(root) if name == WORKSPACE else _Revision(root, name)
    lock = files.read("dvc.lock")
    stages = (load_yaml(lock, f"dvc.lock of '{name}'") or {}).get("stages", {}) if lock else {}
    if "evaluate" not in stages:
        raise UserError(f"'{name}' has no results: evaluate is not in its dvc.lock. {files.run_it}")
    data = files.read(_PREDICTIONS)
    if data is None:
        if "test" not in load_yaml(files.read("metrics/eval.json") or "{test: 1}", "eval.json"):
            raise UserError(f"'{name}' has no test split. Run it with data.split.test above 0.")
        raise UserError(files.missing)
    used = [stages[stage] for stage in _STAGES if stage in stages]
    params = flatten({k: v for stage in used for k, v in stage["params"]["params.yaml"].items()})
    deps = [dep for stage in used for dep in stage["deps"]]
    inputs = {
        dep["path"]: dep.get("md5") for dep in deps if not dep["path"].startswith("artifacts/")
    }
    notes = _stale(name, params, files.read("params.yaml"))
    return Run(name, read_predictions(data, f"{_PREDICTIONS} of '{name}'"), params, inputs, notes)


def differing(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    return [key for key in a | b if a.get(key) != b.get(key)]


def _stale(name: str, used: dict[str, Any], text: bytes | None) -> list[str]:
    written = flatten(load_yaml(text or "{}", f"params.yaml of '{name}'") or {})
    keys = [key for key in differing(used, written) if key in used]
    stale = f"The results of '{name}' are older than its params.yaml ({listed(keys)})."
    return [f"{stale} `dvc repro` brings them up to date."] if keys else []


def _project() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / ".dvc").is_dir():
            return folder
    raise UserError("This is not a DVC project. Run `oarlock compare` in the project's folder.")


class _Workspace:
    run_it = "Run `dvc repro`."
    missing = f"The workspace has no {_PREDICTIONS}. Run `dvc repro`, or `dvc pull`."

    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, path: str) -> bytes | None:
        return (self._root / path).read_bytes() if (self._root / path).is_file() else None


class _Revision:
    run_it = "Check it out, run `dvc repro` and commit; for a queued experiment, `dvc queue start`."

    def __init__(self, root: Path, name: str) -> None:
        os.environ.setdefault("DVC_NO_ANALYTICS", "1")
        from dvc.api import DVCFileSystem
        from dvc.exceptions import DvcException

        logging.getLogger("dvc_data").setLevel(logging.ERROR)
        quoted = shlex.quote(name)
        self.missing = (
            f"The predictions of '{name}' are not in DVC's cache. Fetch them with "
            f"`dvc exp pull GIT_REMOTE {quoted}` for an experiment, or `dvc fetch --all-commits` "
            f"for a commit. With no remote: `dvc exp apply {quoted}`, then `dvc repro`."
        )
        try:
            # With no default remote, DVC reads its cache alone and stays off the network.
            self._files = DVCFileSystem(str(root), rev=name, config={"core": {"remote": ""}})
            self._files.exists("/dvc.lock")
        except DvcException as error:
            raise UserError(_unknown(root, name, error)) from None

    def read(self, path: str) -> bytes | None:
        from dvc.exceptions import DvcException

        try:
            return bytes(self._files.cat_file(f"/{path}"))
        except (OSError, DvcException):
            return None


def _unknown(root: Path, name: str, error: Exception) -> str:
    from dvc.repo import Repo

    if "unknown Git revision" not in str(error):
        return f"DVC cannot open '{name}': {error}"
    with Repo(str(root)) as repo:
        refs = [*repo.scm.iter_refs("refs/exps/"), *repo.scm.iter_refs("refs/heads/")]
    own = ("refs/exps/exec/", "refs/exps/celery/", "refs/exps/apply/", "refs/exps/stash")
    names = [ref.rpartition("/")[2] for ref in refs if not ref.startswith(own)]
    return (
        f"'{name}' is no experiment or git revision. {nearest(name, [*names, WORKSPACE, 'HEAD'])}\n"
        "`dvc exp list --all-commits` lists the experiments."
    )
