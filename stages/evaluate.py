"""evaluate: artifacts/model to scores, per-image predictions and artifacts/release."""

import click

from trainer.core.errors import plain_errors
from trainer.evaluation.job import run_evaluation
from trainer.pipeline.check import checked_params


@click.command(help=__doc__)
@plain_errors()
def main() -> None:
    params = checked_params()
    run_evaluation(params.evaluate, params.runtime)


if __name__ == "__main__":
    main()
