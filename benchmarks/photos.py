"""The photos that the speed benchmark works on: copies of the user's, or made ones."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from PIL import Image

TABLE = "labels.csv"
_MOST = 3_670  # as many as the flower photos, for which the targets are set
_SHARES = ["train"] * 7 + ["val"] + ["test"] * 2
_SUFFIXES = {".jpg", ".jpeg", ".png"}


@dataclass(frozen=True)
class Photo:
    path: Path
    split: str
    label: str


def found_photos(folder: Path, table: Path | None) -> list[Photo]:
    """In a fixed shuffle. `table` has image, split and label; without it, folders are classes."""
    rng = np.random.default_rng(0)
    if table:
        photos = read_table(table, folder)
        photos = [photos[number] for number in rng.permutation(len(photos))]
    else:
        paths = sorted(path for path in folder.glob("*/*") if path.suffix.lower() in _SUFFIXES)
        shuffled = [paths[number] for number in rng.permutation(len(paths))]
        photos = [Photo(p, _SHARES[i % 10], p.parent.name) for i, p in enumerate(shuffled)]
    if len(photos) < 100 or {photo.split for photo in photos} != set(_SHARES):
        raise click.UsageError(
            f"Found {len(photos)} photos in {folder}. The benchmark needs 100 or more: in a folder "
            "for each class, or listed by --labels with the splits train, val and test."
        )
    return photos[:_MOST]


def read_table(table: Path, folder: Path) -> list[Photo]:
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    if not rows or not rows[0].keys() >= {"image", "split", "label"}:
        raise click.UsageError(f"{table} needs rows with the columns image, split and label.")
    photos = [Photo(folder / row["image"], row["split"], row["label"]) for row in rows]
    if absent := [photo.path for photo in photos if not photo.path.is_file()]:
        raise click.UsageError(f"{table} lists {absent[0]}, which is not there.")
    return photos


def made_photos(folder: Path, count: int = _MOST) -> list[Photo]:
    """Noise with detail at every scale, as a photo has, tinted by its class."""
    folder.mkdir(parents=True)
    rng, photos = np.random.default_rng(0), []
    tints = rng.integers(-40, 40, (5, 3))
    for number in range(count):
        label = int(rng.integers(len(tints)))
        layers = [
            Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8))
            for side in (3, 9, 27, 81)
        ]
        pixels = np.mean([np.asarray(layer.resize((170, 128))) for layer in layers], axis=0)
        path = folder / f"{number}.jpg"
        Image.fromarray((pixels + tints[label]).clip(0, 255).astype(np.uint8)).save(path)
        photos.append(Photo(path, _SHARES[number % 10], f"tint{label}"))
    return photos


def lay_out(photos: Iterable[Photo], folder: Path, long_side: int | None = None) -> Path:
    """A folder that every contender can read: copies, enlarged if asked, and their table."""
    folder.mkdir(parents=True)
    with (folder / TABLE).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "label"])
        for number, photo in enumerate(photos):
            copy = folder / f"{number}{'.jpg' if long_side else photo.path.suffix}"
            if long_side:
                with Image.open(photo.path) as image:
                    width, height = (round(n * long_side / max(image.size)) for n in image.size)
                    image.convert("RGB").resize((width, height)).save(copy, quality=90)
            else:
                copy.write_bytes(photo.path.read_bytes())
            table.writerow([copy.name, photo.split, photo.label])
    return folder
