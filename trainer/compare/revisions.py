"""Reading a run out of DVC: an experiment, a git revision or the workspace."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UserError, listed, nearest
from ..core.params import flatten
from ..core.places import find_project
from ..core.yaml12 import load_yaml
from ..scoring.headline import headline
from ..scoring.outcome import outcome_of
from ..scoring.predictions import Predictions, read_predictions

WORKSPACE = "workspace"
_PREDICTIONS = "artifacts/eval/test.parquet"
_FILES = ("dvc.lock", "params.yaml", "metrics/eval.json", _PREDICTIONS)
_OWN_REFS = ("refs/exps/exec/", "refs/exps/celery/", "refs/exps/apply/", "refs/exps/stash")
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
    if not name:  # an unset shell variable; DVC would take it for the workspace
        raise UserError("A run's name is empty. Give an experiment, a git revision or `workspace`.")
    root = find_project()
    if root is None or not (root / ".dvc").is_dir():
        raise UserError("This is not a DVC project. Run `oarlock compare` in the project's folder.")
    files = _from_workspace(root) if name == WORKSPACE else _from_revision(root, name)
    lock = files.get("dvc.lock")
    stages = (load_yaml(lock, f"dvc.lock of '{name}'") or {}).get("stages", {}) if lock else {}
    if "evaluate" not in stages:
        raise UserError(
            f"'{name}' has no results: evaluate is not in its dvc.lock. {_how_to_run(name)}"
        )
    data = files.get(_PREDICTIONS)
    scores = load_yaml(files.get("metrics/eval.json") or "", f"metrics/eval.json of '{name}'")
    if isinstance(scores, dict) and "test" not in scores:
        raise UserError(f"'{name}' has no test split. Run it with data.split.test above 0.")
    if data is None:
        raise UserError(_missing(name))
    predictions = read_predictions(data, f"{_PREDICTIONS} of '{name}'")
    if name == WORKSPACE and isinstance(scores, dict):
        _require_checked_out(predictions, scores["test"])
    used = [stages[stage] for stage in _STAGES if stage in stages]
    params = flatten({k: v for stage in used for k, v in stage["params"]["params.yaml"].items()})
    deps = [dep for stage in used for dep in stage["deps"]]
    inputs = {
        dep["path"]: dep.get("md5") for dep in deps if not dep["path"].startswith("artifacts/")
    }
    notes = _stale(name, params, files.get("params.yaml"))
    return Run(name, predictions, params, inputs, notes)


def differing(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    return [key for key in a | b if a.get(key) != b.get(key)]


def _require_checked_out(predictions: Predictions, recorded: dict[str, float]) -> None:
    """`git checkout` changes dvc.lock and the metrics, and leaves another run's artifacts."""
    if any(recorded.get(key) != score for key, score in headline(outcome_of(predictions)).items()):
        raise UserError(
            f"The workspace's {_PREDICTIONS} is from another run than its metrics/eval.json. "
            "Run `dvc checkout`, or `dvc repro`."
        )


def _stale(name: str, used: dict[str, Any], text: bytes | None) -> list[str]:
    written = flatten(load_yaml(text or "{}", f"params.yaml of '{name}'") or {})
    keys = [key for key in differing(used, written) if key in used]
    stale = f"The results of '{name}' are older than its params.yaml ({listed(keys)})."
    return [f"{stale} `dvc repro` brings them up to date."] if keys else []


def _from_workspace(root: Path) -> dict[str, bytes]:
    return {path: (root / path).read_bytes() for path in _FILES if (root / path).is_file()}


def _from_revision(root: Path, name: str) -> dict[str, bytes]:
    """Those of _FILES that git and DVC's cache hold for `name`."""
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.scm import RevError
    from dvc_data.index import DataIndexDirError

    files = {}
    # With no default remote, DVC reads its cache alone and stays off the network.
    # dvc.api would be shorter, but it finds nothing in a project below the git root.
    with Repo(str(root), config={"core": {"remote": ""}}) as repo:
        try:
            with repo.switch(name):
                for path in _FILES:
                    with suppress(OSError, DvcException, DataIndexDirError):
                        files[path] = repo.dvcfs.read_bytes(f"/{path}")
        except RevError:
            refs = [*repo.scm.iter_refs("refs/exps/"), *repo.scm.iter_refs("refs/heads/")]
            names = [ref.rpartition("/")[2] for ref in refs if not ref.startswith(_OWN_REFS)]
            raise UserError(
                f"'{name}' is no experiment or git revision. {nearest(name, [*names, WORKSPACE])}\n"
                "`dvc exp list --all-commits` lists the experiments."
            ) from None
        except DvcException as error:
            raise UserError(f"DVC cannot open '{name}': {error}") from None
    return files


def _how_to_run(name: str) -> str:
    if name == WORKSPACE:
        return "Run `dvc repro`."
    return "Check it out, run `dvc repro` and commit; for a queued experiment, `dvc queue start`."


def _missing(name: str) -> str:
    if name == WORKSPACE:
        return f"The workspace has no {_PREDICTIONS}. Run `dvc repro`, or `dvc pull`."
    return (
        f"The predictions of '{name}' are not in DVC's cache. Fetch them with "
        f"`dvc exp pull GIT_REMOTE {shlex.quote(name)}` for an experiment, or "
        "`dvc fetch --all-commits` for a commit. With no remote, run its params again."
    )
