"""prepare: the user's images and labels to artifacts/data."""

from pathlib import Path

import click

from trainer.core.errors import plain_errors
from trainer.ingest.prepare import prepare
from trainer.pipeline.check import checked_params


@click.command(help=__doc__)
@plain_errors()
def main() -> None:
    prepare(checked_params().data, Path("artifacts/data"), Path("metrics/data.json"))


if __name__ == "__main__":
    main()
