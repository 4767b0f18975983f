"""`oarlock tune`: the best model for a time budget and a latency limit."""

import math
import time

import click


@click.command()
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    required=True,
    help="The time budget. After a stop, the steps that were finished count towards it.",
)
@click.option(
    "--max-ms",
    type=click.FloatRange(0, min_open=True),
    default=math.inf,
    metavar="MS",
    help="The most that the model may take for one image, on this machine.",
)
@click.option("--apply", is_flag=True, help="Put the winner in params.yaml and data/weights.")
def tune(minutes: float, max_ms: float, apply: bool) -> None:
    """Search for a better model than that of params.yaml, as DVC experiments named tune-*.

    It chooses on val, and only then compares the winner with the starting point on test. The same
    command carries on after a stop, and repeats no finished work.
    """
    began = time.monotonic()
    if not math.isfinite(minutes) or math.isnan(max_ms):
        raise click.UsageError("--minutes and --max-ms are numbers above 0.")
    from .job import run_tuning  # slow to import, and each worker imports this package

    run_tuning(60 * minutes, max_ms, apply, began)
