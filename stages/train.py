"""train: artifacts/data to artifacts/model."""

import click

from trainer.core.errors import plain_errors
from trainer.pipeline.check import check_ahead, checked_params
from trainer.training.job import Job, run_job


@click.command(help=__doc__)
@plain_errors()
def main() -> None:
    params = checked_params()
    job = Job(params.model, params.train, params.runtime)
    check_ahead(params, job.data)
    run_job(job)


if __name__ == "__main__":
    main()
