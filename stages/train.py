"""train: artifacts/data to artifacts/model."""

import click

from stages.check import check_ahead, checked_params
from trainer.core.errors import plain_errors
from trainer.training.job import Job, run_job


@click.command(help=__doc__)
@plain_errors()
def main() -> None:
    params = checked_params()
    check_ahead(params)
    run_job(Job(params.model, params.train, params.runtime))


if __name__ == "__main__":
    main()
