"""`oarlock rank`: experiments by their score on val, with those that differ only in seed pooled."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import click
import numpy as np

from ..core.console import printable, shell_words
from ..core.errors import UserError, listed, nearest
from ..metrics.bootstrap import Resampled, resample
from ..metrics.intervals import Difference, difference
from ..metrics.scores import GATED, every_score
from .experiments.comparison import RESAMPLES, AlignedRuns
from .experiments.runs import Run, Side, differing, load_run, side_of
from .experiments.store import open_store
from .experiments.text import Style, interval_text, mean_text, page, values_text

_HEAD = "HEAD"
_MOST_PARAMS = 6
_STYLE = Style()
_CHOOSE = "Name the runs that share their data, as in `oarlock rank a,b,c`."


class Ranked(NamedTuple):
    side: Side
    best_run: Run
    gap: Difference  # this one less the best


class Ranking(NamedTuple):
    rows: list[Ranked]  # best first
    by: list[str]  # the scores whose mean decides
    aligned: AlignedRuns


@click.command()
@click.argument("pattern", required=False)
@click.option("--by", metavar="SCORE", help="Such as map. Without it: the mean of acc1 and ma.")
@click.option("--fetch", is_flag=True, help="Read what the cache lacks from DVC's remote.")
def rank(pattern: str | None, by: str | None, fetch: bool) -> None:
    """List the experiments best first on val, pooling those that differ only in train.seed.

    PATTERN chooses them, as in 'lr-*' or a,b,c. Without it: HEAD and its experiments.
    No test score is shown, so that test stays fit to confirm the winner.
    """
    runs, faults, head = [], [], None
    with open_store(fetch) as store:
        revisions = store.experiments("*") if pattern is None else store.revisions(pattern)
        if not revisions:
            raise UserError("There is no experiment to rank. `dvc exp run -S KEY=VALUE` makes one.")
        for name, revision in revisions.items():
            try:
                runs.append(load_run(store, name, revision, "val"))
            except UserError as error:
                faults.append(error)
        if not runs:
            raise faults[0]
        with suppress(UserError):  # the last commit need not have results
            head = load_run(store, _HEAD, _HEAD, "val")
    if head and pattern is None:
        runs.append(head)
    click.echo(describe_ranking(rank_runs(runs, by), head, [f"Not ranked: {f}" for f in faults]))


def rank_runs(runs: list[Run], by: str | None = None, resamples: int = RESAMPLES) -> Ranking:
    recipes = _distinct([run.recipe for run in runs])
    sides = [side_of(run for run in runs if run.recipe == recipe) for recipe in recipes]
    trained = [run.trained for run in runs if run.trained is not None]
    named = {side.names[0]: [run.predictions for run in side.runs] for side in sides}
    aligned = AlignedRuns(named, trained, "val")
    sampled = resample(aligned.sides, aligned.units, resamples, 0, [by] if by else GATED)
    if not sampled:
        known = every_score(aligned.sides[0][0])
        hint = nearest(by, known) if by and known else "Rank runs with the same `data` params."
        raise UserError(f"The runs do not all have {by or 'acc1 or ma'} on val.", hint=hint)
    means = list(map(_mean, zip(*sampled.values(), strict=True)))
    order = sorted(zip(sides, means, strict=True), key=lambda pair: -pair[1].scores.mean())
    # The best is known only after looking, so any pair might have been the one compared.
    pairs = max(1, len(sides) * (len(sides) - 1) // 2)
    rows = [
        Ranked(side, side.runs[int(mean.scores.argmax())], difference(order[0][1], mean, pairs))
        for side, mean in order
    ]
    return Ranking(rows, list(sampled), aligned)


def _mean(scores: Sequence[Resampled]) -> Resampled:
    fields = zip(*((one.scores, one.draws, one.unseen) for one in scores), strict=True)
    return Resampled(*(np.mean(field, axis=0) for field in fields))


def describe_ranking(ranking: Ranking, head: Run | None, skipped: list[str]) -> str:
    score = ranking.by[0] if len(ranking.by) == 1 else f"the mean of {' and '.join(ranking.by)}"
    aligned = ranking.aligned
    notes = [*skipped, *(note for row in ranking.rows for note in row.side.notes), *aligned.notes]
    lines = [
        "The intervals cover val images and seeds, and allow for the number compared;",
        "± is the standard deviation between seeds.",
    ]
    if any(len(row.side.runs) == 1 for row in ranking.rows):
        lines.append("Between two single runs, an interval knows nothing of seeds: run more.")
    return page(
        f"Warning: {aligned.warning}\n{_CHOOSE}" if aligned.warning else "",
        printable(f"Best first, by {score} on val ({aligned.images:,} images)."),
        _table(ranking.rows),
        "\n".join(lines),
        "\n".join(f"Note: {printable(note)}" for note in dict.fromkeys(notes)),
        _next_steps(ranking.rows, head),
    )


def _table(rows: list[Ranked]) -> str:
    params, inputs = zip(*(row.side.runs[0].recipe for row in rows), strict=True)
    keys = differing(*params)
    columns = {key: [values_text([own.get(key)]) for own in params] for key in keys[:_MOST_PARAMS]}
    if len(keys) > _MOST_PARAMS:
        rest = [[own.get(key) for key in keys[_MOST_PARAMS:]] for own in params]
        columns[f"{len(keys) - _MOST_PARAMS} more params"] = _variants(rest)
    if differing(*inputs):
        columns["code or data"] = _variants(inputs)
    cells = [["Runs", *columns, "val", "gap", "95% interval", ""]]
    for i, row in enumerate(rows):
        gap = [f"{row.gap.diff:+.2f}", interval_text(row.gap)]
        gap.append("behind" if row.gap.high < 0 else "cannot be told from the best")
        own = [listed(row.side.names, 3), *(values[i] for values in columns.values())]
        cells.append([*own, mean_text(row.gap.b, row.gap.sd_b), *(gap if i else ["", "", "best"])])
    head, *body = (list(map(printable, row)) for row in cells)
    return _STYLE.table(head, body, "<" * (2 + len(columns)) + ">><")


def _variants(values: Sequence[object]) -> list[str]:
    """Numbers that are equal where the values are."""
    return [f"#{_distinct(values).index(value) + 1}" for value in values]


def _distinct(values: Sequence[object]) -> list[object]:
    return [value for i, value in enumerate(values) if value not in values[:i]]


def _next_steps(rows: list[Ranked], head: Run | None) -> str:
    """The winner is set against HEAD and its other seeds; failing that, against the second."""
    best = rows[0]
    if head and best.side.runs[0].recipe != head.recipe:
        same = (row.side.names for row in rows if row.side.runs[0].recipe == head.recipe)
        baseline = next(same, [_HEAD])
    else:
        baseline = rows[1].side.names if len(rows) > 1 else []
    chosen, commands = best.best_run, []
    if baseline:
        sides = shell_words(",".join(baseline), ",".join(best.side.names))
        commands.append(f"oarlock compare {sides}{'' if chosen.has_test else ' --split val'}")
    if chosen.name != _HEAD:
        commands.append(f"dvc exp apply {shell_words(chosen.name)}")
        return _STYLE.commands("Confirm the winner once, and take its best run on val:", commands)
    done = "HEAD is the best, and is checked out."
    return _STYLE.commands(f"{done} To confirm:", commands) if commands else done
