"""Tiny training runs on made-up images, in a scratch folder."""

import csv
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from ...ingest.config import DataParams
from ...ingest.prepare import prepare
from ...models.config import ModelParams
from ...models.tensors import Tensors, read_tensors
from ...runtime.config import RuntimeParams
from ...runtime.stopping import StopRequest
from ...training.config import TrainParams
from ...training.job import Job
from ...training.launch import run_job

DATA: dict[str, Any] = {
    "labels": "labels.csv",
    "image": "image",
    "label": "label",
    "attributes": ["bright", "stripe"],
    "split": {"column": "split"},
}
MODEL: dict[str, Any] = {"args": {"widths": [8, 8], "dropout": 0.2}, "image_size": [12, 8]}
# All that makes repeating and resuming hard is on.
TRAIN: dict[str, Any] = {
    "epochs": 3,
    "batch_size": 8,
    "accum_steps": 2,
    "lr": 0.01,
    "ema": 0.9,
    "clip_norm": 5.0,
    "augment": {"resized_crop": 0.8, "flip": 0.5, "color_jitter": 0.1, "erase": 0.1},
}


def make_photos(folder: Path, train: int = 70, val: int = 21, test: int = 21) -> None:
    """Noisy images whose class is their colour, with two attributes that are sometimes unknown."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    lines = ["image,split,label,bright,stripe"]
    for number, split in enumerate(["train"] * train + ["val"] * val + ["test"] * test):
        colour, bright, stripe = number % 3, int(rng.integers(2)), int(rng.integers(3))
        pixels = rng.integers(60, size=(16, 12, 3)) + 60 * bright
        pixels[..., colour] += 60
        pixels[5 * stripe : 5 * stripe + 4] += 60
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        cells = [
            ("red", "green", "blue")[colour],
            "" if number % 7 == 0 else str(bright),
            "" if number % 5 == 0 else ("top", "middle", "bottom")[stripe],
        ]
        lines.append(",".join([f"{number}.png", split, *cells]))
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")


def make_pack(folder: Path, **sizes: int) -> Path:
    make_photos(folder / "photos", **sizes)
    params = DataParams(path=str(folder / "photos"), **DATA)
    prepare(params, folder / "pack", folder / "data.json")
    return folder / "pack"


class StopAfter(StopRequest):
    """Asks to stop once it has been consulted so many times: once an update or a val batch."""

    def __init__(self, looks: int) -> None:
        super().__init__()
        self._looks = looks

    def is_set(self) -> bool:
        self._looks -= 1
        return self._looks <= 0


@dataclass
class Trial:
    """A project in `folder`. Its sections are laid over MODEL and TRAIN."""

    pack: Path
    folder: Path
    train: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    runtime: dict[str, Any] = field(default_factory=dict)

    def job(self) -> Job:
        return Job(
            ModelParams(**MODEL | self.model),
            TrainParams(**TRAIN | self.train),
            RuntimeParams(**self.runtime),
            self.pack,
            self.folder / "model",
            self.folder / "metrics",
        )

    def run(self, stop: StopRequest | None = None) -> "Trial":
        with patch.dict(os.environ, DVC_ROOT=str(self.folder)):
            run_job(self.job(), stop)
        return self

    def outputs(self) -> dict[str, bytes]:
        files = [*self.folder.glob("model/*"), *self.folder.glob("metrics/**/*.*")]
        return {file.name: file.read_bytes() for file in files}

    def weights(self) -> Tensors:
        return read_tensors(self.folder / "model" / "weights.safetensors")

    def metrics(self) -> dict[str, Any]:
        return dict(json.loads(self.outputs()["train.json"]))

    def history(self) -> list[dict[str, float]]:
        rows = csv.DictReader(self.outputs()["history.csv"].decode().splitlines())
        return [{key: float(value) for key, value in row.items() if value} for row in rows]
