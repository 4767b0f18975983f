"""oarlock export: a model folder to Paddle inference or ONNX files."""

from pathlib import Path
from typing import Any

import click

from ..core.errors import UserError
from ..inference.manifest import release_of
from ..runtime.startup import load_paddle

_KINDS, _TYPES = click.Choice(["paddle", "onnx"]), click.Choice(["uint8", "float"])
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--format", "kind", type=_KINDS, help="Needed, but for the ONNX options.")
@click.option("--out", type=_FOLDER, required=True, help="A folder.")
@click.option("--images", metavar="PATH", multiple=True, help="To check on. Default: project data.")
@click.option("--any-size", is_flag=True, help="Put the resizing into the graph (ONNX).")
@click.option("--input", "dtype", type=_TYPES, help="float: NCHW, for OpenCV and TensorRT (ONNX).")
@click.option("--int8", is_flag=True, help="Quantise on train, and score the change on val (ONNX).")
@click.option("--force", is_flag=True, help="Write an int8 model even at a clear loss.")
def export(model: Path, kind: str | None, dtype: str | None, int8: bool, **options: Any) -> None:
    """Write MODEL for Paddle Inference or ONNX, and check that it gives the same answers."""
    any_size, float_input = options["any_size"], dtype == "float"
    if any_size and float_input:
        raise UserError("--any-size takes uint8 photos. Leave it out, or leave out --input float.")
    if (needs_onnx := any_size or int8 or float_input) and kind == "paddle":
        raise UserError("--any-size, --int8 and --input float are for ONNX: --format onnx.")
    if not (kind or needs_onnx):
        raise click.UsageError("Missing option '--format'. Choose from: paddle, onnx.")
    if options["force"] and not int8:
        raise UserError("--force only keeps an int8 model that is clearly worse. Leave it out.")
    folder = release_of(model)
    load_paddle()
    from ..serving.export import export_model

    export_model(folder, kind=kind or "onnx", int8=int8, float_input=float_input, **options)
