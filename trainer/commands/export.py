"""oarlock export: a model folder to Paddle inference or ONNX files."""

from pathlib import Path

import click

from ..core.console import printable
from ..core.errors import UserError
from ..inference.manifest import release_of
from ..runtime.startup import load_paddle


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "kind",
    type=click.Choice(["paddle", "onnx"]),
    help="Needed, but for the two ONNX options.",
)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="A folder."
)
@click.option(
    "--images",
    metavar="PATH",
    multiple=True,
    help="Images to check the export on. Without it: the project's data, or else the sample.",
)
@click.option("--any-size", is_flag=True, help="Put the resizing into the graph (ONNX).")
@click.option("--int8", is_flag=True, help="Quantise on train, and score the change on val (ONNX).")
@click.option("--force", is_flag=True, help="Write an int8 model even at a clear loss.")
def export(
    model: Path,
    kind: str | None,
    out: Path,
    images: tuple[str, ...],
    any_size: bool,
    int8: bool,
    force: bool,
) -> None:
    """Write MODEL for Paddle Inference or ONNX, and check that it gives the same answers."""
    if any_size or int8:
        if kind == "paddle":
            raise UserError("--any-size and --int8 are for ONNX. Give --format onnx.")
        kind = "onnx"
    if kind is None:
        raise click.UsageError("Missing option '--format'. Choose from: paddle, onnx.")
    if force and not int8:
        raise UserError("--force only keeps an int8 model that is clearly worse. Leave it out.")
    folder = release_of(model)
    load_paddle()
    from ..serving.export import export_model

    export_model(folder, out, kind, images, any_size=any_size, int8=int8, force=force)
    print(printable(f"Wrote {out}."))
