"""Oarlock's speed beside timm's and plain Paddle's. docs/performance.md gives the method.

The table goes to standard output, and each single run to standard error.
"""

import platform
import re
import shutil
import tempfile
from pathlib import Path

import click

from benchmarks import rows, size_rows
from benchmarks.photos import found_photos, made_photos
from benchmarks.processes import ask, peers_python, run_python
from trainer.core.errors import plain_errors
from trainer.core.process import core_count

_WITH_PEERS = ("resnet", "mobile", "bfloat16", "predictions", "int8", "feed", "photos")
ROWS = {
    **{name: getattr(rows, name) for name in _WITH_PEERS},
    "onnx": rows.onnx,
    **{name: getattr(rows, name) for name in ("loop", "host", "scale", "classes", "startup")},
    **{name: getattr(size_rows, name) for name in ("outputs", "images")},
}
_ON_REQUEST = {"backbones": rows.backbones, "limits": size_rows.limits}
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_VERSIONS = """
import importlib.metadata as m, sys
print(", ".join(f"{d.name} {d.version}" for n in sys.argv[1:] for d in m.distributions(name=n)))
"""


@click.command(help=__doc__)
@click.option("--photos", type=_FOLDER, help="A folder of class folders. Else photos are made.")
@click.option("--labels", type=_FILE, help="A CSV of image and label, for --photos.")
@click.option("--row", "names", type=click.Choice([*ROWS, *_ON_REQUEST]), multiple=True)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--peers", type=_FOLDER, help="An environment with timm. Else .venv-peers is made.")
@click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), default="auto")
@plain_errors()
def main(
    photos: Path | None,
    labels: Path | None,
    names: tuple[str, ...],
    repeats: int,
    peers: Path | None,
    device: str,
) -> None:
    if labels and not photos:
        raise click.UsageError("--labels lists files in --photos, so give that too.")
    names, every_row = names or tuple(ROWS), ROWS | _ON_REQUEST
    found = found_photos(photos.resolve(), labels) if photos else None
    python = peers_python(peers) if set(names) & set(_WITH_PEERS) else ""
    gpu = device == "gpu" or (device == "auto" and ask("on_oarlock", "gpus")["count"] > 0)
    with tempfile.TemporaryDirectory() as scratch:
        found = found or made_photos(Path(scratch, "made"))
        click.echo(f"{_hardware(gpu)}.\n{_software(python)}.")
        click.echo(f"{len(found):,} {'photos' if photos else 'made photos'}; repeats {repeats}.\n")
        click.echo("| Work | Median (lowest to highest) |\n|---|---|")
        for name in names:
            click.echo(f"| **{name}**: {every_row[name].__doc__} | |")
            folder = Path(scratch, name)
            for line in every_row[name](rows.Bench(found, folder, python, gpu, repeats)):
                click.echo(line)
            shutil.rmtree(folder, ignore_errors=True)  # some rows make none


def _hardware(gpu: bool) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    sets = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in text.split()]
    parts = [name[1] if name else platform.machine(), f"cores {core_count()}", *sets]
    if gpu:
        code = "import paddle; print(paddle.device.cuda.get_device_name())"
        parts.append(run_python(["-c", code]).output.splitlines()[-1])
    return ", ".join(parts)


def _software(peers: str) -> str:
    parts = [f"Python {platform.python_version()}"]
    parts.append(run_python(["-c", _VERSIONS, "paddlepaddle", "paddlepaddle-gpu"]).output)
    if peers:
        parts.append(run_python(["-c", _VERSIONS, "torch", "timm"], python=peers).output)
    return ", ".join(part.strip() for part in parts)


if __name__ == "__main__":
    main()
