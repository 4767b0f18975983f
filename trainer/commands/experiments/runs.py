"""A run's predictions and what made them; and a side: one run, or several that differ in seed."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core import paths
from ...core.errors import UserError, listed
from ...core.params import flatten
from ...core.yaml12 import load_yaml
from ...metrics.predictions import TRAINED_FILE, Predictions, PredictionsFile, read_trained
from .store import WORKSPACE, Store

SEED = "train.seed"
PARAMS = Path("params.yaml")
_LOCK, _TRAINED = Path("dvc.lock"), paths.EVAL / TRAINED_FILE
_STAGES = ("prepare", "train", "evaluate")


@dataclass(frozen=True)
class Run:
    name: str
    predictions: Predictions
    sections: dict[str, Any]  # of its params
    inputs: dict[str, str]  # the hash of each code or data dependency
    stale: list[str]  # the keys of its params.yaml that have changed since it ran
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


@dataclass(frozen=True)
class Side:
    runs: list[Run]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [run.name for run in self.runs]


def load_run(store: Store, name: str, revision: str, split: str) -> Run:
    """Params come from dvc.lock, which holds the ones that made the predictions."""
    files = store.read(revision, (_LOCK, PARAMS, paths.EVAL_METRICS, _TRAINED))
    lock, written, scores = (
        load_yaml(files.get(path, ""), f"{path} of '{name}'") or {}
        for path in (_LOCK, PARAMS, paths.EVAL_METRICS)
    )
    if "evaluate" not in lock.get("stages", {}):
        fault = f"'{name}' has no results: evaluate is not in its dvc.lock."
        raise UserError(fault, hint=_how_to_run(name))
    if scores and split not in scores:
        hint = f"Set data.split.{split} above 0, or give the data's own split a {split} part."
        other = "Add --split val to compare on val. " if "val" in scores else ""
        raise UserError(f"'{name}' has no {split} split.", hint=other + hint)
    stages = [lock["stages"][stage] for stage in _STAGES if stage in lock["stages"]]
    hashes = {one["path"]: one.get("md5") for s in stages for one in (*s["deps"], *s["outs"])}
    # `git checkout` changes dvc.lock, and leaves another run's artifacts.
    if revision == WORKSPACE and store.differs_on_disk(paths.EVAL, hashes[paths.EVAL.as_posix()]):
        fault = f"The workspace's {paths.EVAL} is from another run than its dvc.lock."
        raise UserError(fault, hint="Run `dvc checkout`, or `dvc repro`.")
    with store.opener(revision) as opened:
        if (file := opened(path := paths.EVAL / f"{split}.parquet")) is None:
            raise store.missing("The predictions", name)
        predictions = PredictionsFile(file, f"{path} of '{name}'").read()
    trained = None
    if predictions.digests is not None:
        if _TRAINED not in files:
            raise store.missing("The digests of the training images", name)
        trained = read_trained(files[_TRAINED], f"{_TRAINED} of '{name}'")
    sections = {k: v for stage in stages for k, v in stage["params"][PARAMS.name].items()}
    deps = [dep["path"] for stage in stages for dep in stage["deps"]]
    inputs = {dep: hashes[dep] for dep in deps if not dep.startswith("artifacts/")}
    stale = differing(flatten(sections), flatten({key: written.get(key) for key in sections}))
    pack, has_test = hashes.get(paths.DATA.as_posix()), "test" in (scores or [split])
    return Run(name, predictions, sections, inputs, stale, revision, trained, pack, has_test)


def require_fresh(store: Store, a: list[Run], b: list[Run]) -> None:
    """A gate must not go by results that some other params, code or data gave."""
    for letter, runs in (("B", b), ("A", a)):
        for run in runs:
            if changed := run.stale or store.changed_inputs(run.revision, letter == "B"):
                what = "params.yaml" if run.stale else "code or data"
                raise UserError(
                    f"The gate cannot judge {letter}. The results of '{run.name}' are older than "
                    f"its {what} ({listed(changed)}).",
                    hint=_how_to_run(run.name),
                )


def _how_to_run(name: str) -> str:
    if name == WORKSPACE:
        return "Run `dvc repro`."
    return "Check it out, run `dvc repro` and commit; for a queued experiment, `dvc queue start`."


def side_of(runs: Iterable[Run]) -> Side:
    """A run that repeats another counts once, or the seeds would seem to agree."""
    kept: list[Run] = []
    notes = []
    for run in runs:
        if run.stale:
            notes.append(
                f"The results of '{run.name}' are older than its params.yaml "
                f"({listed(run.stale)}). `dvc repro` brings them up to date."
            )
        if same := next((one for one in kept if repeats(one.predictions, run.predictions)), None):
            notes.append(f"'{run.name}' has the same outputs as '{same.name}', and counts once.")
        else:
            kept.append(run)
    params, inputs = zip(*(run.recipe for run in kept), strict=True)
    if mixed := [*differing(*params), *differing(*inputs)]:
        notes.append(
            f"The runs {listed(run.name for run in kept)} are pooled, though they differ in more "
            f"than their seed: {listed(mixed)}."
        )
    return Side(kept, notes)


def repeats(a: Predictions, b: Predictions) -> bool:
    outputs = ([one.top, one.confidence, one.probability, one.thresholds] for one in (a, b))
    return all(map(np.array_equal, *outputs))


def differing(*runs: dict[str, Any]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run)
    return [key for key in keys if any(run.get(key) != runs[0].get(key) for run in runs)]
