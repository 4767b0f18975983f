"""12-megapixel JPEGs to the pack and to predictions, beside one pass of a timm loader.

    python -m benchmarks.large_photos

The photos are made here. timm's pass only decodes and resizes; Oarlock's predictions also run
ResNet-18. Rates are photos a CPU second, after start-up.
"""

import csv
import tempfile
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np

from benchmarks.contest import contest, figure_lines, ratios, target_line
from benchmarks.processes import Project, ask, peers_python

_SIZE = (4032, 3024)  # a phone's


def make_photos(folder: Path, count: int) -> float:
    """Detail at every scale down to a sensor's grain. Gives a file's mean megabytes."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    scene: np.ndarray = np.full((3, 4, 3), 128, np.float32)
    for shrink, spread in ((256, 40), (64, 25), (16, 15), (4, 8), (1, 3)):
        scene = cv2.resize(scene, (_SIZE[0] // shrink, _SIZE[1] // shrink))
        scene = scene + spread * rng.standard_normal(scene.shape, np.float32)
    pixels = scene.clip(0, 255).astype(np.uint8)
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "label"])
        for number in range(count):
            photo = np.roll(pixels, number * _SIZE[1] // count, axis=0)
            cv2.imwrite(str(folder / f"{number}.jpg"), photo, [cv2.IMWRITE_JPEG_QUALITY, 95])
            table.writerow([f"{number}.jpg", "train", number % 2])
    return sum(file.stat().st_size for file in folder.glob("*.jpg")) / count / 1e6


def measure(scratch: Path, peers: str, count: int, side: int, rounds: int) -> list[str]:
    """Lines of a table."""
    megabytes = make_photos(photos := scratch / "photos", count)
    data = {"path": str(photos), "labels": "labels.csv", "split": {"val": 0, "test": 0}}
    model = {"type": "resnet18", "image_size": [side, side]}
    project = Project(scratch / "project")
    for stage in ("prepare", "train"):
        project.stage(stage, {"data": data, "model": model, "train": {"epochs": 1, "lr": 1e-3}})
    task = partial(ask, "on_large_photos", photos=photos)
    contenders = {
        f"timm's loader, {megabytes:.1f} MB photos": partial(task, "load", peers, side=side),
        "to the pack": partial(task, "pack", out=scratch / "pack"),
        f"to predictions at {side} px": partial(
            task, "predict", model=project.folder / "artifacts/model"
        ),
    }
    outcomes = contest({name: {"": one} for name, one in contenders.items()}, rounds)
    timm, *own = outcomes
    rates = {name: outcome.runs["rate"] for name, outcome in outcomes.items()}
    return [
        *figure_lines(outcomes, "rate", " photos a CPU second"),
        *(target_line(f"{n}, over timm", ratios(rates[n], rates[timm]), "x", 2) for n in own),
    ]


@click.command(help=__doc__)
@click.option("--peers", type=click.Path(path_type=Path), help="An environment with timm.")
@click.option("--photos", "count", default=16)
@click.option("--side", default=96, help="Of the model's input.")
@click.option("--repeats", default=3)
def main(peers: Path | None, count: int, side: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        click.echo("\n".join(measure(Path(scratch), peers_python(peers), count, side, repeats)))


if __name__ == "__main__":
    main()
