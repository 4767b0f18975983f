"""A run: its predictions on one split, and the params, code and data that made them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import UserError, listed
from ..core.params import flatten
from ..core.yaml12 import load_yaml
from ..scoring.headline import headline
from ..scoring.outcome import outcome_of
from ..scoring.predictions import Predictions, PredictionsFile
from ..scoring.trained import TRAINED_FILE, read_trained
from .store import WORKSPACE, Store

SEED = "train.seed"
_TRAINED = f"artifacts/eval/{TRAINED_FILE}"
_STAGES = ("prepare", "train", "evaluate")


@dataclass(frozen=True)
class Run:
    name: str
    predictions: Predictions
    sections: dict[str, Any]  # of its params
    inputs: dict[str, str]  # the hash of each code or data dependency
    stale: list[str]  # a note, where its params.yaml has changed since it ran
    revision: str = WORKSPACE
    trained: np.ndarray | None = None  # short digests of its training images, where it has them
    pack: str | None = None  # the hash of artifacts/data
    has_test: bool = True

    @property
    def params(self) -> dict[str, Any]:
        """Under dotted keys."""
        return flatten(self.sections)

    @property
    def recipe(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Equal for runs that differ only in their seed."""
        return {key: value for key, value in self.params.items() if key != SEED}, self.inputs


def load_run(store: Store, name: str, revision: str, split: str) -> Run:
    """Params come from dvc.lock, which holds the ones that made the predictions."""
    path = f"artifacts/eval/{split}.parquet"
    files = store.read(revision, ("dvc.lock", "params.yaml", "metrics/eval.json", _TRAINED))
    lock = files.get("dvc.lock")
    stages = (load_yaml(lock, f"dvc.lock of '{name}'") or {}).get("stages", {}) if lock else {}
    if "evaluate" not in stages:
        raise UserError(
            f"'{name}' has no results: evaluate is not in its dvc.lock. {_how_to_run(name)}"
        )
    scores = load_yaml(files.get("metrics/eval.json") or "", f"metrics/eval.json of '{name}'")
    if isinstance(scores, dict) and split not in scores:
        raise _no_split(name, split, scores)
    with store.opener(revision) as opened:
        if (file := opened(path)) is None:
            raise store.missing("The predictions", name)
        predictions = PredictionsFile(file, f"{path} of '{name}'").read()
    if name == WORKSPACE and isinstance(scores, dict):
        _require_checked_out(predictions, scores[split], path)
    trained = None
    if predictions.digests is not None:
        if _TRAINED not in files:
            raise store.missing("The digests of the training images", name)
        trained = read_trained(files[_TRAINED], f"{_TRAINED} of '{name}'")
    used = [stages[stage] for stage in _STAGES if stage in stages]
    sections = {k: v for stage in used for k, v in stage["params"]["params.yaml"].items()}
    hashes = {dep["path"]: dep.get("md5") for stage in used for dep in stage["deps"]}
    inputs = {dep: md5 for dep, md5 in hashes.items() if not dep.startswith("artifacts/")}
    stale = _stale(name, sections, files.get("params.yaml"))
    pack, has_test = hashes.get("artifacts/data"), "test" in (scores or [split])
    return Run(name, predictions, sections, inputs, stale, revision, trained, pack, has_test)


def differing(*runs: dict[str, Any]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run)
    return [key for key in keys if any(run.get(key) != runs[0].get(key) for run in runs)]


def _no_split(name: str, split: str, scores: dict[str, Any]) -> UserError:
    mend = (
        f"Where the data gives its own split, by folders or a column, give it a {split} part; "
        f"otherwise set data.split.{split} above 0."
    )
    if split == "test" and "val" in scores:
        mend = f"Add --split val to compare on val. {mend}"
    return UserError(f"'{name}' has no {split} split. {mend}")


def _require_checked_out(predictions: Predictions, recorded: dict[str, float], path: str) -> None:
    """`git checkout` changes dvc.lock and the metrics, and leaves another run's artifacts."""
    if any(recorded.get(key) != score for key, score in headline(outcome_of(predictions)).items()):
        raise UserError(
            f"The workspace's {path} is from another run than its metrics/eval.json. "
            "Run `dvc checkout`, or `dvc repro`."
        )


def _stale(name: str, sections: dict[str, Any], text: bytes | None) -> list[str]:
    """A key that was added to one of the run's `sections` is a change too."""
    used = flatten(sections)
    written = flatten(load_yaml(text or "{}", f"params.yaml of '{name}'") or {})
    keys = [k for k in differing(used, written) if k in used or k.partition(".")[0] in sections]
    stale = f"The results of '{name}' are older than its params.yaml ({listed(keys)})."
    return [f"{stale} `dvc repro` brings them up to date."] if keys else []


def _how_to_run(name: str) -> str:
    if name == WORKSPACE:
        return "Run `dvc repro`."
    return "Check it out, run `dvc repro` and commit; for a queued experiment, `dvc queue start`."
