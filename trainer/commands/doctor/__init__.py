"""`oarlock doctor`: trying this machine's device."""

import io
import shutil
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import click

from ...core.errors import UserError, explain
from ...models.backbones.registry import TYPES
from ...runtime.cuda import UnsupportedPrecision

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
    from ...runtime.startup import load_paddle

    load_paddle()
    from ...runtime.device import gpu_count, select_device
    from ...runtime.identity import machine_kind
    from .speed import speed_report
    from .trial import make_pack

    select_device("auto", "doctor")
    click.echo(", ".join(f"{name} {value}" for name, value in machine_kind().items()))
    if shutil.which("nvidia-smi") and not gpu_count():
        click.echo("An NVIDIA driver is installed, but Paddle sees no GPU. See docs/install.md.")
    with tempfile.TemporaryDirectory() as scratch:
        with redirect_stdout(io.StringIO()):
            pack = make_pack(Path(scratch))
        if speed:
            for line in speed_report(pack, model, image_size, batch_size):
                click.echo(line)
        else:
            _run_checks(pack, Path(scratch))


def _run_checks(pack: Path, scratch: Path) -> None:
    from ...runtime.device import gpu_count
    from .checks import CHECKS

    failed = []
    for number, check in enumerate(CHECKS):
        if check.gpus > gpu_count():
            verdict, line = "skipped", f"needs {'a GPU' if check.gpus == 1 else 'two GPUs'}"
        else:
            try:
                with redirect_stdout(io.StringIO()):
                    verdict, line = "ok", check.run(pack, scratch / str(number))
            except UnsupportedPrecision as error:
                verdict, line = "skipped", str(error)
            except Exception as error:  # one failure must not hide the other checks
                verdict, line = "FAILED", explain(error) or repr(error)
                failed.append(check.name)
        click.echo(f"{verdict:8}{check.name:24}{line}")
    if failed:
        raise UserError(f"These checks failed: {', '.join(failed)}.")
