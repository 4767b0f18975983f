"""Experiments in order of their score on val, with those that differ only in seed pooled."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..core.console import shell_words
from ..core.errors import UserError, listed, nearest
from ..intervals.seeds import Seeds
from ..scoring.headline import GATED
from .comparison import RESAMPLES, Difference, difference, sample
from .layout import Block, Commands, Line, Name, Table
from .pairing import line_up
from .revisions import Run, differing, load_run
from .sides import Side, side_of
from .store import Store
from .text import interval_text, shown

_HEAD = "HEAD"
_MOST_PARAMS = 6
_CHOOSE = "That may mislead: name the runs that share their data, as in `oarlock rank a,b,c`."


@dataclass(frozen=True)
class Ranked:
    side: Side
    seeds: Seeds
    gap: Difference  # this one less the best


@dataclass(frozen=True)
class Ranking:
    rows: list[Ranked]  # best first
    by: list[str]  # the scores whose mean decides
    images: int
    notes: list[str]
    warning: str | None  # where the runs share too little of val


def load_runs(store: Store, pattern: str | None) -> tuple[list[Run], Run | None, list[str]]:
    """The runs to rank, HEAD's if it has one, and why any were passed over."""
    revisions = store.experiments("*") if pattern is None else store.revisions(pattern)
    if not revisions:
        raise UserError("There is no experiment to rank. `dvc exp run -S KEY=VALUE` makes one.")
    runs, faults, head = [], [], None
    for name, revision in revisions.items():
        try:
            runs.append(load_run(store, name, revision, "val"))
        except UserError as error:
            faults.append(str(error))
    if not runs:
        raise UserError(faults[0])
    with suppress(UserError):  # the last commit need not have results
        head = load_run(store, _HEAD, _HEAD, "val")
    if head and pattern is None:
        runs.append(head)
    return runs, head, [f"Not ranked: {fault}" for fault in faults]


def rank_runs(runs: list[Run], by: str | None = None, resamples: int = RESAMPLES) -> Ranking:
    groups: list[list[Run]] = []
    for run in runs:
        if own := next((group for group in groups if group[0].recipe == run.recipe), None):
            own.append(run)
        else:
            groups.append([run])
    sides = list(map(side_of, groups))
    trained = [run.trained for run in runs if run.trained is not None]
    named = {side.names[0]: [run.predictions for run in side.runs] for side in sides}
    lineup = line_up(named, trained, "val")
    # mAP's resamples need mA's, and the attr_ scores come together.
    wanted = [by, "ma", "acc1", "attr_f1"] if by else GATED
    sampled = sample(lineup.sides, lineup.clusters, resamples, wanted)
    names = [by] if by else list(sampled)
    if not names or names[0] not in sampled:
        known = sample(lineup.sides, lineup.clusters, 1)
        hint = nearest(by or "", known) if known else "Rank runs with the same `data` params."
        raise UserError(f"The runs do not all have {by or 'acc1 or ma'} on val. {hint}")
    pooled = [_mean([sampled[name][i] for name in names]) for i in range(len(sides))]
    order = sorted(range(len(sides)), key=lambda i: -pooled[i].scores.mean())
    # The best is known only after looking, so any pair might have been the one compared.
    pairs = max(1, len(sides) * (len(sides) - 1) // 2)
    rows = [
        Ranked(sides[i], pooled[i], difference(pooled[order[0]], pooled[i], pairs)) for i in order
    ]
    notes = [*(note for side in sides for note in side.notes), *lineup.notes]
    return Ranking(rows, names, len(lineup.clusters), list(dict.fromkeys(notes)), lineup.warning)


def _mean(scores: list[Seeds]) -> Seeds:
    return Seeds(np.mean([s.scores for s in scores], 0), np.mean([s.draws for s in scores], 0))


def describe_ranking(ranking: Ranking, head: Run | None, skipped: list[str]) -> list[Block]:
    score = ranking.by[0] if len(ranking.by) == 1 else f"the mean of {' and '.join(ranking.by)}"
    lines: list[Line] = [
        "The intervals cover val images and seeds, and allow for the number compared;",
        "\N{PLUS-MINUS SIGN} is the standard deviation between seeds.",
    ]
    if any(len(row.side.runs) == 1 for row in ranking.rows):
        lines.append("Between two single runs, an interval knows nothing of seeds: run more.")
    return [
        [f"Warning: {ranking.warning}", _CHOOSE] if ranking.warning else [],
        [f"Best first, by {score} on val ({ranking.images:,} images)."],
        _table(ranking.rows),
        lines,
        [f"Note: {note}" for note in (*skipped, *ranking.notes)],
        _next_steps(ranking.rows, head),
    ]


def _table(rows: list[Ranked]) -> Table:
    params, inputs = zip(*(row.side.runs[0].recipe for row in rows), strict=True)
    keys = differing(*params)
    columns = {key: [shown([own.get(key)]) for own in params] for key in keys[:_MOST_PARAMS]}
    if len(keys) > _MOST_PARAMS:
        rest = [[own.get(key) for key in keys[_MOST_PARAMS:]] for own in params]
        columns[f"{len(keys) - _MOST_PARAMS} more params"] = _variants(rest)
    if differing(*inputs):
        columns["code or data"] = _variants(inputs)
    cells = []
    for i, row in enumerate(rows):
        spread = "" if row.seeds.spread is None else f"\N{PLUS-MINUS SIGN} {row.seeds.spread:.2f}"
        gap = [f"{row.gap.diff:+.2f}", interval_text(row.gap)]
        gap.append("behind" if row.gap.high < 0 else "cannot be told from the best")
        own = [Name(listed(row.side.names, 3)), *(values[i] for values in columns.values())]
        cells.append([*own, f"{row.gap.b:.2f}", spread, *(gap if i else ["", "", "best"])])
    head = ["Runs", *columns, "val", "", "gap", "95% interval", ""]
    return Table(head, cells, "<" * (1 + len(columns)) + "><>><")


def _variants(values: Sequence[object]) -> list[Name]:
    """Numbers that are equal where the values are."""
    distinct = [value for i, value in enumerate(values) if value not in values[:i]]
    return [Name(f"#{distinct.index(value) + 1}") for value in values]


def _next_steps(rows: list[Ranked], head: Run | None) -> Block:
    """The winner is set against HEAD and its other seeds; failing that, against the second."""
    best = rows[0]
    if head and best.side.runs[0].recipe != head.recipe:
        same = (row.side.names for row in rows if row.side.runs[0].recipe == head.recipe)
        rival = next(same, [_HEAD])
    else:
        rival = rows[1].side.names if len(rows) > 1 else []
    chosen, commands = best.side.runs[int(best.seeds.scores.argmax())], []
    if rival:
        sides = shell_words(",".join(rival), ",".join(best.side.names))
        commands.append(f"oarlock compare {sides}{'' if chosen.has_test else ' --split val'}")
    if chosen.name != _HEAD:
        commands.append(f"dvc exp apply {shell_words(chosen.name)}")
    if not commands:
        return ["HEAD is the best, and is checked out."]
    if chosen.name == _HEAD:
        return Commands("HEAD is the best, so there is nothing to apply. To confirm:", commands)
    return Commands("Confirm the winner once, and take its best run on val:", commands)
