"""oarlock board: VisualDL over all runs, for this machine only."""

from pathlib import Path

import click

from ..core.places import find_project


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8040, show_default=True, help="0 picks one."
)
@click.option(
    "--runs",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of runs. Without it: the project's runs/.",
)
def board(port: int, runs: Path | None) -> None:
    """Show all runs in VisualDL, each under its experiment's name. Ctrl-C stops it."""
    from ..serving.board import serve_runs

    serve_runs((runs or (find_project() or Path()) / "runs").resolve(), port)
