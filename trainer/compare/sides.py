"""A side of a comparison: one run, or several that differ in their seed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from ..core.console import shell_words
from ..core.errors import listed
from ..core.params import flatten
from .revisions import SEED, Run, differing, load_run
from .store import Store

_MORE_SEEDS = 2  # three a side is the fewest that gives a useful interval


@dataclass(frozen=True)
class Side:
    runs: list[Run]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [run.name for run in self.runs]


def load_side(store: Store, text: str, split: str) -> Side:
    return side_of(load_run(store, *one, split) for one in store.revisions(text).items())


def side_of(runs: Iterable[Run]) -> Side:
    """A run that repeats another counts once, or the seeds would seem to agree."""
    kept: list[Run] = []
    notes = []
    for run in runs:
        notes += run.stale
        if twin := next((one for one in kept if _repeats(one, run)), None):
            notes.append(f"'{run.name}' has the very outputs of '{twin.name}', and counts once.")
        else:
            kept.append(run)
    params, inputs = zip(*(run.recipe for run in kept), strict=True)
    if mixed := [*differing(*params), *differing(*inputs)]:
        notes.append(
            f"The runs {listed(run.name for run in kept)} are pooled, though they differ in more "
            f"than their seed: {listed(mixed)}."
        )
    if older := [run.name for run in kept if run.trained is None]:
        notes.append(
            f"No record of the training images is kept for {listed(older)}, so any that are "
            "scored here could not be left out. Running evaluate again writes one."
        )
    return Side(kept, notes)


def _repeats(a: Run, b: Run) -> bool:
    first, second = (
        [*vars(r.predictions.brief).values(), r.predictions.thresholds] for r in (a, b)
    )
    return all(map(np.array_equal, first, second))


def seed_commands(sides: Sequence[Side], written: dict[str, Any], options: str) -> list[str]:
    """What brings each side of one run to three, from a workspace whose params are `written`."""
    commands, arguments = [], []
    # No seed serves both sides, since the interval takes their luck to be independent.
    unused = count(1 + max(int(run.params.get(SEED, 0)) for side in sides for run in side.runs))
    for side, letter in zip(sides, "ab", strict=True):
        names = side.names
        if len(names) == 1:
            run = side.runs[0]
            stem = re.sub(r"\W+", "-", run.name).strip("-") or letter
            seeds = ",".join(map(str, islice(unused, _MORE_SEEDS)))
            changes = [*_overrides(run, written), f"{SEED}={seeds}"]
            words = [word for change in changes for word in ("-S", change)]
            commands.append(f"dvc exp run --queue -n {stem}-seed {shell_words(*words)}")
            names = [*names, f"{stem}-seed-*"]
        arguments.append(",".join(names))
    return [
        *commands,
        "dvc exp run --run-all",
        f"oarlock compare {shell_words(*arguments)}{options}",
    ]


def _overrides(run: Run, written: dict[str, Any]) -> list[str]:
    """The -S options that turn the workspace's params into this run's."""
    want = run.recipe[0]
    have = flatten({name: written.get(name, {}) for name in run.sections})
    changes = [f"~{key}" for key, value in have.items() if key not in (*want, SEED) and value != {}]
    for key, value in want.items():
        if value != {} and (key not in have or have[key] != value):
            changes.append(f"{'' if key in have else '++'}{key}={as_override(value)}")
    return changes


def as_override(value: Any) -> str:
    """A param as `dvc exp run -S` reads it, which is Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_override(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_word = re.fullmatch(r"[A-Za-z/][\w./-]*", value, re.ASCII)
    if is_word and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return '"' + value.replace('"', r"\"") + '"'
