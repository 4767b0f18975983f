"""A contender's side of `processes.ask`. It needs nothing that a peer's environment lacks."""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

LEAST_AREA = 0.35  # of a random crop, for every contender
BATCH = 32


def answer(*tasks: Callable[..., dict[str, float]]) -> None:
    task = {task.__name__: task for task in tasks}[sys.argv[1]]
    print("\nfigures", json.dumps(task(**json.loads(sys.argv[2]))), flush=True)


def labelled_files(folder: str, split: str) -> list[tuple[str, int]]:
    with Path(folder, "labels.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["label"] for row in rows})
    return [
        (str(Path(folder, row["image"])), classes.index(row["label"]))
        for row in rows
        if row["split"] == split
    ]


def pace(work: Iterator[int], seconds: float) -> dict[str, float]:
    """Images a second. `work` yields how many it has just finished; the first lot is a warm-up."""
    next(work)
    began, images = time.perf_counter(), 0
    while (passed := time.perf_counter() - began) < seconds:
        images += next(work)
    return {"rate": images / passed}
