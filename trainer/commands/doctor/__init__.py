"""`oarlock doctor`: trying this machine's device."""

import io
import shutil
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import click

from ...models.backbones.registry import TYPES
from ...runtime.startup import load_paddle

_COUNT = click.IntRange(min=2)


@click.command(context_settings={"show_default": True})
@click.option("--speed", is_flag=True, help="Time training at each precision and layout instead.")
@click.option(
    "--model",
    type=click.Choice(list(TYPES)),
    default="resnet18",
    metavar="TYPE",
    help="For --speed: a built-in model.type.",
)
@click.option("--image-size", type=_COUNT, default=224, help="For --speed: pixels a side.")
@click.option("--batch-size", type=_COUNT, default=32, help="For --speed.")
def doctor(speed: bool, model: str, image_size: int, batch_size: int) -> None:
    """Try this machine's device on tiny runs: training, repeating, resuming and AMP."""
    load_paddle()
    from ...runtime.device import gpu_count, select_device
    from ...runtime.identity import machine_kind
    from .checks import check_report
    from .speed import speed_report
    from .trial import make_pack

    select_device("auto", "doctor")
    click.echo(", ".join(f"{name} {value}" for name, value in machine_kind().items()))
    if shutil.which("nvidia-smi") and not gpu_count():
        click.echo("An NVIDIA driver is installed, but Paddle sees no GPU. See docs/install.md.")
    with tempfile.TemporaryDirectory() as scratch:
        with redirect_stdout(io.StringIO()):
            pack = make_pack(Path(scratch))
        lines = speed_report(pack, model, image_size, batch_size) if speed else check_report(pack)
        for line in lines:
            click.echo(line)
