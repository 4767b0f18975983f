"""`oarlock compare`: whether two runs really differ, and the gate that goes by it."""

import json
import math

import click

from ..core.errors import UserError
from ..core.yaml12 import load_yaml
from .experiments.comparison import Comparison
from .experiments.runs import PARAMS, load_run, require_fresh, side_of
from .experiments.store import WORKSPACE, open_store
from .experiments.text import Style, cautions, describe, gate_text, page, seed_commands


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--split", type=click.Choice(["test", "val"]), default="test", show_default=True)
@click.option("--rescore", is_flag=True, help="Run A's release on B's images and labels.")
@click.option("--fetch", is_flag=True, help="Read what the cache lacks from DVC's remote.")
@click.option("--json", "as_json", is_flag=True, help="Print {metric: {a, b, diff, low, high}}.")
@click.option("--md", is_flag=True, help="Print Markdown, for a pull-request comment.")
@click.option("--fail-if-worse", is_flag=True, help="Exit 3 if acc1 or ma is clearly worse in B.")
@click.option(
    "--margin",
    type=click.FloatRange(0, 100),
    metavar="POINTS",
    help="The loss that --fail-if-worse lets pass.  [default: 0]",
)
@click.option("--slices", is_flag=True, help="List every slice, and have the gate watch them.")
def compare(
    a: str,
    b: str,
    split: str,
    rescore: bool,
    fetch: bool,
    as_json: bool,
    md: bool,
    fail_if_worse: bool,
    margin: float | None,
    slices: bool,
) -> None:
    """Compare two sides image by image, with 95% intervals for B - A.

    A and B are experiment names, git revisions or `workspace`. To pool seeds, give a side
    several: a,b,c or 'lr-*'.
    """
    if as_json and md:
        raise click.UsageError("Give --json or --md, not both.")
    if margin is not None and (math.isnan(margin) or not fail_if_worse):
        raise click.UsageError("--margin is a number of points, and goes with --fail-if-worse.")
    with open_store(fetch) as store:
        runs = [
            [load_run(store, *one, split) for one in store.revisions(s).items()] for s in (a, b)
        ]
        if fail_if_worse:
            require_fresh(store, *runs)
        first, second = map(side_of, runs)
        if rescore:
            from .experiments.rescore import rescored

            first = rescored(store, first, second.runs[0], split)
        written = load_yaml(store.read(WORKSPACE, [PARAMS]).get(PARAMS, ""), PARAMS.name) or {}
    trained = [run.trained for run in (*first.runs, *second.runs) if run.trained is not None]
    of_a, of_b = ([run.predictions for run in side.runs] for side in (first, second))
    result, style = Comparison(of_a, of_b, trained=trained, split=split), Style(md)
    if slices and not result.slices:
        raise UserError("--slices: the runs have none. Name a column in data.slices, and run B.")
    failures = result.gate_failures(margin or 0, slices) if fail_if_worse else {}
    gate = gate_text(failures, margin or 0, style) if fail_if_worse else ""
    if as_json:
        if beside := page(*cautions(first, second, result, style), gate):
            click.echo(beside, err=True)
        click.echo(json.dumps({key: one.to_json() for key, one in result.scores.items()}, indent=2))
    else:
        options = (" --split val" if split == "val" else "") + (" --rescore" if rescore else "")
        more_seeds = seed_commands([first, second], written, options)
        text = describe(first, second, result, more_seeds, slices, style)
        click.echo(page(gate, text) if md else page(text, gate))
    if failures:
        raise SystemExit(3)  # 1 is an error, and 2 a slip in the command line
