"""`oarlock doctor`."""

import io
import shutil
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import click

from trainer.core.errors import UserError, explain, plain_errors


@click.command()
@plain_errors()
def doctor() -> None:
    """Try this machine's device on tiny runs: training, repeating, resuming and AMP."""
    from trainer.runtime.startup import load_paddle

    load_paddle()
    from trainer.doctor.checks import CHECKS
    from trainer.doctor.trial import make_pack
    from trainer.runtime.device import gpu_count, select_device
    from trainer.runtime.identity import machine_kind
    from trainer.runtime.precision import UnsupportedPrecision

    select_device("auto", "doctor")
    click.echo(", ".join(f"{name} {value}" for name, value in machine_kind().items()))
    if shutil.which("nvidia-smi") and not gpu_count():
        click.echo("An NVIDIA driver is installed, but Paddle sees no GPU. See docs/install.md.")
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        with redirect_stdout(io.StringIO()):
            pack = make_pack(Path(scratch))
        for number, check in enumerate(CHECKS):
            if check.gpus > gpu_count():
                verdict, line = "skipped", f"needs {'a GPU' if check.gpus == 1 else 'two GPUs'}"
            else:
                try:
                    with redirect_stdout(io.StringIO()):
                        verdict, line = "ok", check.run(pack, Path(scratch) / str(number))
                except UnsupportedPrecision as error:
                    verdict, line = "skipped", str(error)
                except Exception as error:  # one failure must not hide the other checks
                    verdict, line = "FAILED", explain(error) or repr(error)
                    failed.append(check.name)
            click.echo(f"{verdict:8}{check.name:18}{line}")
    if failed:
        raise UserError(f"These checks failed: {', '.join(failed)}.")
