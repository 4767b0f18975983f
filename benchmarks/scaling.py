"""How the four stages' CPU time and memory grow with the number of images.

    python -m benchmarks.scaling

The images are made here: 32 x 32 JPEG files, listed in a CSV with one of 100 classes and 26
attributes. A tiny convnet trains for one epoch. Memory is apart from mapped files.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np

from benchmarks.processes import Project

_STAGES = ("prepare", "train", "evaluate", "report")


def make_data(folder: Path, count: int, side: int = 32) -> None:
    rng, shares = np.random.default_rng(0), np.geomspace(0.002, 0.5, 26)
    (folder / "images").mkdir(parents=True)
    lines = ["image,label," + ",".join(f"a{number}" for number in range(len(shares)))]
    for number in range(count):
        pixels = cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), (side, side))
        cv2.imwrite(str(folder / "images" / f"{number}.jpg"), pixels)
        attributes = (rng.random(len(shares)) < shares).astype(int).tolist()
        cells = [f"images/{number}.jpg", f"class{rng.integers(100)}", *attributes]
        lines.append(",".join(map(str, cells)))
    (folder / "labels.csv").write_text("\n".join(lines))


def run_stages(folder: Path, data: dict[str, Any], title: str) -> tuple[float, float]:
    """CPU seconds of all four stages, and the most megabytes that one of them took."""
    total, most = 0.0, 0.0
    params = {
        "data": data,
        "model": {"type": "convnet", "args": {"widths": [8, 16]}, "image_size": [16, 16]},
        "train": {"epochs": 1, "batch_size": 256, "lr": 0.01},
    }
    for stage in _STAGES:
        before = sum(os.times()[2:4])
        megabytes = Project(folder).stage(stage, params).megabytes
        seconds = sum(os.times()[2:4]) - before
        click.echo(f"{title}, {stage}: {seconds:.1f} CPU s, {megabytes:,.0f} MB", err=True)
        total, most = total + seconds, max(most, megabytes)
    return total, most


def measure(count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        make_data(data := Path(scratch, "data"), count)
        section = {"path": str(data), "labels": "labels.csv", "attributes": "all"}
        return run_stages(Path(scratch, "project"), section, f"{count:,} images")


@click.command(help=__doc__)
@click.option("--small", default=30_000)
@click.option("--large", default=300_000)
def main(small: int, large: int) -> None:
    (less, _), (more, megabytes) = measure(small), measure(large)
    click.echo(
        f"{large / small:g} times the images: {more / less:.1f} times the CPU time "
        f"({less:.0f} s, {more:.0f} s), and at most {megabytes:,.0f} MB."
    )


if __name__ == "__main__":
    main()
