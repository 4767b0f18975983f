"""`oarlock compare`."""

import json
import math

import click


@click.command("compare", short_help="Tell whether two runs really differ.")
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
    from ..compare import text
    from ..compare.gate import EXIT_CODE, apply_gate
    from ..compare.job import compare_runs, require_fresh, require_slices
    from ..compare.layout import as_markdown, as_text

    done = compare_runs(a, b, split, rescore, fetch)
    if fail_if_worse:
        require_fresh(done.b)
    if slices:
        require_slices(done.result)
    gate = apply_gate(done.result, margin or 0, slices) if fail_if_worse else None
    verdict = text.gate_lines(gate, done.result) if gate else []
    if as_json:
        if beside := as_text([text.cautions(done.a, done.b, done.result), verdict]):
            click.echo(beside, err=True)
        click.echo(json.dumps(done.to_json(), indent=2))
    else:
        blocks = text.describe(done.a, done.b, done.result, done.more_seeds, slices)
        click.echo(as_markdown([verdict, *blocks]) if md else as_text([*blocks, verdict]))
    if gate and gate.fails:
        raise SystemExit(EXIT_CODE)
