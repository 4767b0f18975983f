"""A contender's side of `processes.ask`. It needs nothing that a peer's environment lacks."""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

LEAST_AREA = 0.35  # of a random crop, for every contender
BATCH = 32


def answer(tasks: dict[str, Any]) -> None:
    """Run the function that the command line names, with its arguments."""
    task = tasks[sys.argv[1]]
    print("\nfigures", json.dumps(task(**json.loads(sys.argv[2]))), flush=True)


def labelled_files(folder: str) -> list[tuple[str, int]]:
    with Path(folder, "labels.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["label"] for row in rows})
    return [(str(Path(folder, row["image"])), classes.index(row["label"])) for row in rows]


def pace(work: Iterator[int], seconds: float) -> dict[str, float]:
    """Images a second. `work` yields how many it has just finished; the first lot is a warm-up."""
    next(work)
    began, images = time.perf_counter(), 0
    while (passed := time.perf_counter() - began) < seconds:
        images += next(work)
    return {"rate": images / passed}


def cpu_pace(photos: str, work: Callable[[], object]) -> dict[str, float]:
    """Photos a CPU second, for `work` that goes over the folder once."""
    began = time.process_time()
    work()
    return {"rate": len(labelled_files(photos)) / (time.process_time() - began)}


def noise_images(count: int, side: int) -> list[np.ndarray]:
    return list(np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8))


def square_matrix(gpu: bool) -> np.ndarray:
    side = 8192 if gpu else 2048
    return np.random.default_rng(0).random((side, side), np.float32)


def product_pace(square: Any) -> float:
    """GFLOP/s of the quickest of many products. The first ones are slow, as the cores wake up."""
    best = float("inf")
    for _ in range(20):
        began = time.perf_counter()
        (square @ square)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return float(2 * square.shape[0] ** 3 / best / 1e9)
