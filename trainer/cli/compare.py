"""`oarlock compare`."""

import json
from dataclasses import asdict

import click

from ..core.console import printable
from ..core.errors import plain_errors


@click.command("compare", short_help="Tell whether two runs really differ.")
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print {metric: {a, b, diff, low, high}}.")
@plain_errors()
def compare(a: str, b: str, as_json: bool) -> None:
    """Compare two runs on the test split, image by image, with 95% intervals for B - A.

    A and B are experiment names, git revisions or `workspace`.
    """
    from ..compare.comparison import compare_predictions
    from ..compare.revisions import load_run
    from ..compare.text import describe, notes

    first, second = load_run(a), load_run(b)
    result = compare_predictions(first.predictions, second.predictions)
    if not as_json:
        click.echo(describe(first, second, result))
        return
    for note in notes(first, second, result):
        click.echo(f"Note: {printable(note)}", err=True)
    click.echo(json.dumps({name: asdict(one) for name, one in result.scores.items()}, indent=2))
