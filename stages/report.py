"""report: the other stages' outputs to artifacts/report/index.html and metrics/summary.md."""

import click

from trainer.core.errors import plain_errors
from trainer.pipeline.check import checked_params
from trainer.reporting.job import write_report


@click.command(help=__doc__)
@plain_errors()
def main() -> None:
    params = checked_params()
    sections = {"data": params.data, "evaluate": params.evaluate}
    write_report(
        params.report, {name: one.model_dump(mode="json") for name, one in sections.items()}
    )


if __name__ == "__main__":
    main()
