"""`oarlock pin`."""

from pathlib import Path

import click

from ..core import paths
from ..core.errors import UserError
from ..data.pack import Pack
from ..ingest.curation import FOLDER, PINS, next_step, write_pins


@click.command()
def pin() -> None:
    """Write the prepared split to curation/split.csv, so that no image in it ever moves.

    Run it again after adding photos, to pin those too. Lines that are there already stay.
    """
    project = paths.find_project() or Path()
    if not (project / paths.DATA / "pack.json").is_file():
        raise UserError("There is no prepared split here. In a project, run `dvc repro prepare`.")
    done = write_pins(Pack(project / paths.DATA), project / FOLDER / PINS)
    before = f"; {done['kept']:,} were pinned before" if done["kept"] else ""
    print(f"Pinned {done['new']:,} images in {FOLDER / PINS}{before}.")
    if done["disputed"]:
        print(
            f"{done['disputed']:,} of those pins differ from the prepared split, and are kept. "
            "Either prepare has not run since they were edited, or the data gives its own split."
        )
    print(next_step(project))
