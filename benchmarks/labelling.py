"""How far `oarlock label`'s choice of photos beats a random one, and how quickly it answers.

    python -m benchmarks.labelling PACK FEATURES.npy [val]
    python -m benchmarks.labelling 100000

The first plays the labeller from the pack's true classes, through the server's API, and scores a
head on test (or val). FEATURES.npy is written from DINOv2-small at 98 px unless it exists.
The second starts the command on so many made photos and features, and times its answers.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
from PIL import Image
from starlette.testclient import TestClient

from trainer.commands.label import labelling_app
from trainer.commands.label.learner import BATCH, Head
from trainer.commands.label.pool import Pool, open_pool, unit_length
from trainer.commands.label.session import Session
from trainer.commands.params_check import checked_params
from trainer.commands.review.job import choose_backbone, pack_features
from trainer.core.labels import UNKNOWN, LabelSpace
from trainer.data.pack import Pack
from trainer.ingest.config import DataParams, SplitParams
from trainer.ingest.dataset import OPEN
from trainer.ingest.labels.columns import Labelling
from trainer.ingest.listing import Entry, Listing, TextColumn
from trainer.models.config import ModelParams
from trainer.runtime.config import RuntimeParams

_SEEDS, _SIZES, _MORE = range(5), (10, 20, 50, 100, 200), (400, 800)
_OARLOCK = sys.executable, "-m", "oarlock"


def chosen(pack: Pack, features: np.ndarray, seed: int) -> np.ndarray:
    """The train rows in the order that the page asks for them."""
    rows, classes = pack.rows("train"), pack.space.classes
    listing = Listing(Path(), TextColumn("label"), [], [Entry(pack.names[row]) for row in rows])
    unknown = Labelling(LabelSpace(classes), np.full((len(rows), 1), UNKNOWN, np.int32), {})
    order = np.arange(len(rows))
    pool = Pool(listing, unknown, features[rows], order, np.full(len(rows), OPEN), pack.image)
    session = Session(pool, DataParams(split=SplitParams(val=0, test=0, seed=seed)), "benchmark")
    asked, count = list[int](), BATCH - 2
    with TestClient(labelling_app(session)) as client:
        while len(asked) < _SIZES[-1]:
            # The next batch is chosen with two photos to go, so only that refit is waited for.
            session.planner.refit.result()
            photos = client.post("/answer", json={"view": {"count": count}}).json()["photos"]
            asked += [rows[photo["photo"]] for photo in photos]
            truth = pack.labels[asked[-count:], 0].tolist()
            for code in sorted(set(truth)):
                alike = [photo for photo, own in zip(photos, truth, strict=True) if own == code]
                answer = {"view": {}, "action": "label", "photos": alike, "value": classes[code]}
                client.post("/answer", json=answer).raise_for_status()
            count = BATCH
    return np.array(asked)


def curves(pack: Pack, kept: Path, split: str) -> None:
    if not kept.exists():
        backbone = choose_backbone(ModelParams(), pack, None, 98)
        np.save(kept, pack_features(backbone, pack, "auto", RuntimeParams()))
    features, truth, held = unit_length(np.load(kept)), pack.labels[:, 0], pack.rows(split)

    def accuracy(rows: np.ndarray) -> float:
        said = Head.fit(features[rows], truth[rows]).answers(features[held])[0]
        return float(100 * (said == truth[held]).mean())

    scores: dict[str, list[list[float]]] = {"chosen": [], "random": []}
    for seed in _SEEDS:
        with tempfile.TemporaryDirectory() as project:
            os.chdir(project)
            rows = chosen(pack, features, seed)
            os.chdir(kept.parent)
        scores["chosen"].append([accuracy(rows[:size]) for size in _SIZES])
        rows = np.random.default_rng(seed).permutation(pack.rows("train"))
        scores["random"].append([accuracy(rows[:size]) for size in (*_SIZES, *_MORE)])
    print(f"acc1 on {split}, mean (sd), at", *_SIZES, *_MORE, "labels")
    for name, runs in scores.items():
        print(
            name,
            *(f"{np.mean(one):.1f} ({np.std(one, ddof=1):.1f})" for one in zip(*runs, strict=True)),
        )
    print(f"all {accuracy(pack.rows('train')):.1f}")


def made_project(count: int) -> np.ndarray:
    """Enters a new project with its features cached, and gives each photo's class."""
    rng = np.random.default_rng(0)
    truth = rng.integers(20, size=count)
    features = (rng.normal(size=(20, 384))[truth] / 3 + rng.normal(size=(count, 384))).astype("f4")
    Path("photos").mkdir()
    for number in range(count):
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).save(
            f"photos/{number:07}.bmp"
        )
    classes = "--classes=" + ",".join(f"c{n}" for n in range(20))
    subprocess.run([*_OARLOCK, "init", "project", "--data=photos", classes], check=True)
    os.chdir("project")
    with mock.patch("trainer.commands.label.pool.frozen_features", return_value=features):
        open_pool(checked_params(), None, None)
    return truth


def speed(truth: np.ndarray) -> None:
    start, times, answer = time.perf_counter(), [], dict[str, object](view={})
    with subprocess.Popen(
        [*_OARLOCK, "label", "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = httpx.URL(
                next(line for line in server.stdout or () if "token=" in line).split()[-1]
            )
            client = httpx.Client(
                base_url=url.copy_with(query=None), params=url.params, timeout=60, trust_env=False
            )
            print(f"From the command to its address: {time.perf_counter() - start:.2f} s")
            start = time.perf_counter()
            client.get("/").raise_for_status()
            for _ in range(61):
                (photo,) = client.post("/answer", json=answer).json()["photos"]
                client.get(f"/photos/{photo['photo']}").raise_for_status()
                times.append(1000 * (time.perf_counter() - start))
                time.sleep(0.3)
                value = f"c{truth[photo['photo']]}"
                answer = {"view": {}, "action": "label", "photos": [photo], "value": value}
                start = time.perf_counter()
        finally:
            server.terminate()
    print(f"From the address to the first photo: {times[0]:.0f} ms")
    print("Next photo: median {:.0f} ms, 95% {:.0f} ms".format(*np.percentile(times[1:], [50, 95])))


if __name__ == "__main__":
    if sys.argv[1].isdecimal():
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            speed(made_project(int(sys.argv[1])))
    else:
        folder, file = (Path(name).resolve() for name in sys.argv[1:3])
        curves(Pack(folder), file, next(iter(sys.argv[3:]), "test"))
