"""The photos that the benchmarks work on: copies of the user's, or made ones."""

import csv
from collections.abc import Iterable
from pathlib import Path

import click
import cv2
import numpy as np
from PIL import Image

from trainer.core.files import write_csv

TABLE = "labels.csv"
Photo = tuple[Path, str]  # a file and its class


def found_photos(folder: Path, table: Path | None) -> list[Photo]:
    """In a fixed shuffle. `table` has image and label; without it, folders are classes."""
    if table:
        with table.open(newline="", encoding="utf-8") as file:
            photos = [(folder / row["image"], row["label"]) for row in csv.DictReader(file)]
    else:
        files = (f for f in folder.glob("*/*") if f.suffix.lower() in (".jpg", ".jpeg", ".png"))
        photos = [(file, file.parent.name) for file in sorted(files)]
    if len(photos) < 100:
        raise click.UsageError(
            f"Found {len(photos)} photos in {folder}. The benchmark needs 100 or more: in a folder "
            "for each class, or listed by --labels."
        )
    return [photos[number] for number in np.random.default_rng(0).permutation(len(photos))]


def made_photos(folder: Path, count: int = 3_670) -> list[Photo]:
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
        photos.append((path, f"tint{label}"))
    return photos


def phone_photos(folder: Path, count: int) -> list[Photo]:
    """12-megapixel JPEGs, with detail at every scale down to a sensor's grain."""
    folder.mkdir(parents=True)
    rng, photos = np.random.default_rng(0), []
    scene: np.ndarray = np.full((3, 4, 3), 128, np.float32)
    for shrink, spread in ((256, 40), (64, 25), (16, 15), (4, 8), (1, 3)):
        scene = cv2.resize(scene, (4032 // shrink, 3024 // shrink))
        scene = scene + spread * rng.standard_normal(scene.shape, np.float32)
    for number in range(count):
        pixels = np.roll(scene.clip(0, 255).astype(np.uint8), number * len(scene) // count, axis=0)
        cv2.imwrite(str(path := folder / f"{number}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])
        photos.append((path, f"class{number % 2}"))
    return photos


def lay_out(photos: Iterable[Photo], folder: Path, long_side: int | None = None) -> Path:
    """A folder that every contender can read: copies, resized if asked, and their table."""
    folder.mkdir(parents=True)
    rows = []
    for number, (path, label) in enumerate(photos):
        copy = folder / f"{number}{'.jpg' if long_side else path.suffix}"
        if long_side:
            with Image.open(path) as image:
                width, height = (round(n * long_side / max(image.size)) for n in image.size)
                image.convert("RGB").resize((width, height)).save(copy, quality=90)
        else:
            copy.write_bytes(path.read_bytes())
        rows.append({"image": copy.name, "label": label})
    write_csv(folder / TABLE, ["image", "label"], rows)
    return folder


def small_images(folder: Path, count: int, side: int = 32) -> None:
    """JPEG files of noise, in a table with one of 100 classes and 26 attributes."""
    rng, rates = np.random.default_rng(0), np.geomspace(0.002, 0.5, 26)
    (folder / "images").mkdir(parents=True)
    lines = ["image,label," + ",".join(f"a{number}" for number in range(len(rates)))]
    for number in range(count):
        pixels = cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), (side, side))
        cv2.imwrite(str(folder / "images" / f"{number}.jpg"), pixels)
        attributes = (rng.random(len(rates)) < rates).astype(int).tolist()
        cells = [f"images/{number}.jpg", f"class{rng.integers(100)}", *attributes]
        lines.append(",".join(map(str, cells)))
    (folder / TABLE).write_text("\n".join(lines))
