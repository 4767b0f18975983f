"""The rows about size: CPU time and memory with very many images, classes or attributes.

A tiny convnet trains for one epoch on images of noise.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contest import line
from benchmarks.photos import TABLE, small_images
from benchmarks.processes import Project, ask, run_python
from benchmarks.rows import Bench
from trainer.core import paths
from trainer.core.code import STAGES
from trainer.core.limits import ATTRIBUTE_OUTPUTS, CLASSES

_PARAMS = {
    "model": {"type": "convnet", "args": {"widths": [8, 16]}, "image_size": [16, 16]},
    "train": {"epochs": 1, "batch_size": 256, "lr": 0.01, "augment": {"flip": 0.5}},
}
_PIPELINE = """
stages:
  evaluate:
    cmd: python -m stages.evaluate
    deps: [artifacts/model]
    params: [evaluate]
    outs: [artifacts/eval]
"""


def images(bench: Bench, counts: tuple[int, ...] = (30_000, 300_000)) -> Iterator[str]:
    """Small images through all four stages"""
    for count in counts:
        small_images(folder := bench.scratch / str(count), count)
        data = {"path": str(folder), "labels": TABLE, "attributes": "all"}
        yield from _all_stages(f"{count:,} images", bench.scratch / f"project-{count}", data)


def limits(bench: Bench) -> Iterator[str]:
    """The stated limits through all four stages, with 5,000 images each in val and test"""
    data = _noise_table(bench.scratch / "classes", "label", [f"c{n}" for n in range(CLASSES)])
    yield from _all_stages(f"{CLASSES:,} classes", bench.scratch / "first", data)
    tags = [f"t{number};t{number + 1}" for number in range(0, ATTRIBUTE_OUTPUTS, 2)]
    data = _noise_table(bench.scratch / "tags", "tags", tags)
    data |= {"label": None, "attributes": ["tags"]}
    yield from _all_stages(f"{ATTRIBUTE_OUTPUTS:,} attributes", bench.scratch / "second", data)


def outputs(bench: Bench, count: int = 10_000) -> Iterator[str]:
    """10,000 classes, and as many images in val and in test"""
    data = _noise_table(bench.scratch / "data", "label", [f"c{n}" for n in range(count)], count)
    project, params = Project(bench.scratch / "project"), _PARAMS | {"data": data, "evaluate": {}}
    project.stage("prepare", params)
    project.stage("train", params)
    (project.folder / "dvc.yaml").write_text(_PIPELINE)
    git = ["git", "-C", str(project.folder), "-c", "user.name=bench", "-c", "user.email=bench"]
    subprocess.run([*git, "init", "-q"], check=True)
    run_python(["-m", "dvc", "init", "-q"], project.folder)
    finished = {}
    for seed in (0, 1):
        ask("on_oarlock", "random_head", project=project.folder, seed=seed)
        finished["evaluate"] = project.stage("evaluate", params)
        run_python(["-m", "dvc", "commit", "-q", "-f"], project.folder)
        subprocess.run([*git, "add", "dvc.*", "params.yaml", "metrics", ".dvc"], check=True)
        subprocess.run([*git, "commit", "-qm", f"Seed {seed}"], check=True)
    finished["report"] = project.stage("report", params)
    finished["compare"] = run_python(["-m", "oarlock", "compare", "HEAD~1", "HEAD"], project.folder)
    for name, run in finished.items():
        yield line(f"{name}, at its peak", [run.peak_mb], " MB")
    stored = (project.folder / paths.EVAL / "test.parquet").stat().st_size
    yield line("stored predictions over the float32 logits", [stored / (4 * count**2)], "x")


def _all_stages(title: str, folder: Path, data: dict[str, Any]) -> Iterator[str]:
    runs = [Project(folder).stage(stage, _PARAMS | {"data": data}) for stage in STAGES]
    yield line(f"{title}, CPU time", [sum(run.cpu_seconds for run in runs)], " s")
    yield line(f"{title}, memory", [max(run.anonymous_mb for run in runs)], " MB")


def _noise_table(
    folder: Path, column: str, cells: list[str], held_out: int = 5_000
) -> dict[str, Any]:
    """Gives the `data` section. Each cell has one training image; val and test repeat the cells."""
    splits = ["train"] * len(cells) + ["val", "test"] * held_out
    noise = np.random.default_rng(0).integers(256, size=(len(splits), 8, 8, 3), dtype=np.uint8)
    files = [{"bytes": cv2.imencode(".png", pixels)[1].tobytes()} for pixels in noise]
    folder.mkdir(parents=True)
    table = pa.table({"image": files, "split": splits, column: np.resize(cells, len(splits))})
    pq.write_table(table, folder / "labels.parquet")
    return {"path": str(folder), "labels": "labels.parquet", "split": {"column": "split"}}
