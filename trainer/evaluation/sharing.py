"""Running the model on several processes, each with its own device. Importing it loads no Paddle.

The outputs have the bytes that one process gives: each process takes whole batches of that one's,
and as many threads, since both decide the order of a sum.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import UserError
from ..core.labels import Span
from ..core.process import own_the_process
from ..pack.reader import Pack
from ..runtime.startup import load_paddle
from ..scoring.blocks import joined

if TYPE_CHECKING:
    from ..inference.saved import PackModel

_MOST_CELLS = 1 << 23  # of one share's logits
_FEWEST_BATCHES = 4  # in a share: less is not worth starting a process for
_worker_model: "PackModel"


class SharedModel:
    """A `PackModel` in this process, and a worker process on each of `devices`."""

    def __init__(self, load: Callable[[], "PackModel"], devices: list[str]) -> None:
        self.own = load()
        self._kept: dict[str, np.ndarray] = {}
        # A forked process cannot use a GPU. Each starts only when it is first given work.
        spawn, threads = multiprocessing.get_context("spawn"), int(os.environ["OMP_NUM_THREADS"])
        self._workers = [
            ProcessPoolExecutor(1, spawn, _start_worker, (load, device, threads))
            for device in devices
        ]

    def logits(self, split: str) -> np.ndarray:
        """float32 [images, outputs], for a split that is not empty."""
        rows, features = self.own.pack.rows(split), []

        def blocks() -> Iterator[np.ndarray]:
            for logits, *kept in self._shared(_logits, split, rows, self.own.card.space.width):
                features.extend(kept)
                yield logits

        logits = joined(blocks(), len(rows))
        if features:
            self._kept[split] = np.concatenate(features)
        return logits

    def features(self, split: str, positions: np.ndarray) -> np.ndarray:
        if split in self._kept:
            return self._kept[split][positions]
        rows = self.own.pack.rows(split)[positions]
        return joined((one for (one,) in self._shared(_features, split, rows, 1)), len(rows))

    def heat_maps(self, rows: list[int], answers: list[tuple[Span, int]]) -> list[np.ndarray] | str:
        return self.own.heat_maps(rows, answers)

    def close(self) -> None:
        for worker in self._workers:
            worker.shutdown(cancel_futures=True)

    def _shared(
        self, work: "_Work", split: str, rows: np.ndarray, width: int
    ) -> Iterator[list[np.ndarray]]:
        """What `work` gives for each share of `rows`, in order."""
        batch, count = self.own.batch_size, 1 + len(self._workers)
        batches = max(_FEWEST_BATCHES, math.ceil(len(rows) / (batch * count)))
        size = batch * min(batches, max(1, _MOST_CELLS // (batch * width)))
        shares = [rows[start : start + size] for start in range(0, len(rows), size)]
        if (busy := min(count, len(shares))) > 1:
            print(f"{busy} processes share {split}. The progress shown is the first one's.")
        for start in range(0, len(shares), count):
            if len(shares) > count:
                print(f"Scoring {split}: {start * size:,} of {len(rows):,} images.", flush=True)
            mine, *theirs = shares[start : start + count]
            try:
                pairs = zip(self._workers, theirs, strict=False)
                asked = [worker.submit(_run_share, work, split, share) for worker, share in pairs]
                yield work(_limited(self.own, mine), split)
                yield from (answer.result() for answer in asked)
            except BrokenProcessPool:
                raise UserError(
                    "One of evaluate's processes ended early, which often means that the machine "
                    "ran out of memory. Lower evaluate.batch_size."
                ) from None


_Work = Callable[["PackModel", str], list[np.ndarray]]


def _logits(model: "PackModel", split: str) -> list[np.ndarray]:
    """With the features of the same pass, if the model keeps them."""
    logits = model.logits(split)
    return [logits, *_features(model, split)] if model.keeps_features else [logits]


def _features(model: "PackModel", split: str) -> list[np.ndarray]:
    return [model.features(split, np.arange(len(model.pack.rows(split))))]


class _Share(Pack):
    """A pack whose every split is these rows."""

    def __init__(self, pack: Pack, rows: np.ndarray) -> None:
        vars(self).update(vars(pack))
        self._rows = rows

    def rows(self, split: str) -> np.ndarray:
        return self._rows


def _limited(model: "PackModel", rows: np.ndarray) -> "PackModel":
    limited = copy(model)
    limited.pack = _Share(model.pack, rows)
    return limited


def _start_worker(load: Callable[[], "PackModel"], device: str, threads: int) -> None:
    global _worker_model
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the first process alone reports Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    own_the_process()
    load_paddle(threads)
    from ..runtime.device import activate

    activate(device)
    _worker_model = load()


def _end_with_parent() -> None:
    """Even after `kill -9`, so that no worker is left holding a GPU."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_share(work: _Work, split: str, rows: np.ndarray) -> list[np.ndarray]:
    return work(_limited(_worker_model, rows), split)
