"""The memory and time of evaluate, report and compare with very many classes or attributes.

python -m benchmarks.many_outputs [classes] [limits]

Each is the real command in a process of its own, in a DVC project that is made here. The model is a
small convnet with random weights, on 8 x 8 images of noise. The compared runs differ in its seed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np

from trainer.core.files import write_csv, write_json, write_text
from trainer.core.labels import Attribute, LabelSpace
from trainer.pack import pack_format

ROOT = Path(__file__).parents[1]
SIDE, TRAIN_IMAGES = 8, 16
SPREAD = 3  # the standard deviation of each logit; equal ones would compress too well
PIPELINE = """
stages:
  evaluate:
    cmd: python -m stages.evaluate
    deps: [artifacts/model]
    params: [evaluate]
    outs: [artifacts/eval]
"""


@dataclass(frozen=True)
class Case:
    classes: int
    attributes: int  # binary ones
    val: int  # images
    test: int

    def __str__(self) -> str:
        labels = f"{self.classes:,} classes, {self.attributes:,} attribute outputs"
        return f"{labels}, {self.val:,} val and {self.test:,} test images"


CASES = {
    "classes": Case(10_000, 0, 10_000, 10_000),
    "limits": Case(100_000, 20_000, 100, 200),
}


def write_pack(folder: Path, case: Case) -> None:
    """What prepare would leave, as a version 1 pack. An attribute is on a twentieth of images."""
    rng, size = np.random.default_rng(0), SIDE * SIDE * 3
    splits = np.repeat([0, 1, 2], [TRAIN_IMAGES, case.val, case.test])
    classes = tuple(f"class{number}" for number in range(case.classes))
    space = LabelSpace(classes, tuple(Attribute(f"tag{i}") for i in range(case.attributes)))
    label = rng.permutation(max(case.classes, len(splits)))[: len(splits)] % case.classes
    tags = rng.random((len(splits), case.attributes)) < 0.05
    index = np.zeros(len(splits), pack_format.INDEX)
    index["offset"], index["length"] = np.arange(len(splits)) * size, size
    index["height"], index["width"], index["split"], index["group"] = SIDE, SIDE, splits, -1
    data, settings = folder / "artifacts/data", {"size": SIDE, "format": "raw"}
    about = {"format_version": 1, "labels": space.to_json(), "digest": "made", "pack": settings}
    write_json(data / "pack.json", about)
    write_json(data / "names.json", [f"{number}.png" for number in range(len(splits))])
    np.save(data / "index.npy", index)
    np.save(data / "labels.npy", np.column_stack([label, tags]).astype(np.int32))
    (data / "images.bin").write_bytes(rng.bytes(len(splits) * size))
    write_csv(data / "audit.csv", ["finding", "severity"], [])
    counts = {"train": TRAIN_IMAGES, "val": case.val, "test": case.test}
    write_json(folder / "metrics/data.json", counts)


def write_model(folder: Path, seed: int) -> None:
    """What train would leave."""
    from trainer.runtime.startup import load_paddle

    load_paddle()
    import paddle

    from trainer.models.card import Architecture, Card
    from trainer.models.network import Network
    from trainer.models.preprocessing import Preprocessing
    from trainer.models.store import save_model, weights_of
    from trainer.pack.reader import Pack

    pack = Pack(folder / "artifacts/data")
    args = {"widths": [32], "batch_norm": True, "dropout": 0.0}
    card = Card(Architecture("convnet", args), pack.space, Preprocessing(SIDE, SIDE), {})
    paddle.seed(seed)
    network = Network(card)
    network.eval()
    logits = network(paddle.to_tensor(np.stack([pack.image(row) for row in range(64)]))).numpy()
    weights, gain = weights_of(network), SPREAD / logits.std(axis=0)
    weights["head.weight"] *= gain
    weights["head.bias"] = (weights["head.bias"] - logits.mean(axis=0)) * gain
    params = {"model": {"type": "convnet", "image_size": [SIDE, SIDE]}, "train": {"seed": seed}}
    save_model(folder / "artifacts/model", card, weights, params)
    write_json(folder / "metrics/train.json", {"epochs": 0, "best_epoch": 0, "weights": "raw"})
    write_text(folder / "metrics/plots/history.csv", "epoch\n")


def run(folder: Path, *command: str) -> tuple[float, float]:
    """The CPU seconds and the peak resident GB of `python -m` with these arguments."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "DVC_NO_ANALYTICS": "1"}
    process = subprocess.Popen(
        [sys.executable, "-m", *command], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise click.ClickException(f"{' '.join(command)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return usage.ru_utime + usage.ru_stime, peak


def measure(case: Case) -> dict[str, float]:
    """Each command's `NAME seconds` and `NAME GB`, and `stored`: test.parquet over its logits."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        git = ["git", "-C", scratch, "-c", "user.name=bench", "-c", "user.email=bench"]
        write_pack(folder, case)
        shutil.copy(ROOT / "params.yaml", folder)
        write_text(folder / "dvc.yaml", PIPELINE)
        subprocess.run([*git, "init", "-q"], check=True)
        run(folder, "dvc", "init", "-q")
        results = {}
        for seed in (0, 1):
            # In another process: a child's peak starts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(write_model, folder, seed).result()
            results["evaluate"] = run(folder, "stages.evaluate")
            run(folder, "dvc", "commit", "-q", "-f")
            subprocess.run([*git, "add", "dvc.*", "params.yaml", "metrics", ".dvc"], check=True)
            subprocess.run([*git, "commit", "-qm", f"Seed {seed}"], check=True)
        results["report"] = run(folder, "stages.report")
        results["compare"] = run(folder, "oarlock", "compare", "HEAD~1", "HEAD")
        stored = (folder / "artifacts/eval/test.parquet").stat().st_size
    figures = {"stored": stored / (4 * case.test * (case.classes + case.attributes))}
    for name, (seconds, peak) in results.items():
        figures |= {f"{name} seconds": seconds, f"{name} GB": peak}
    return figures


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
def main(cases: tuple[str, ...]) -> None:
    for case in map(CASES.__getitem__, cases or CASES):
        figures = measure(case)
        print(case)
        for name in ("evaluate", "report", "compare"):
            peak, seconds = figures[f"{name} GB"], figures[f"{name} seconds"]
            print(f"  {name}: {peak:.2f} GB at the peak, {seconds:.0f} CPU s")
        print(f"  test.parquet: {figures['stored']:.2f} times the float32 logits", flush=True)


if __name__ == "__main__":
    main()
