"""What a run measures while it trains, and shows on the console, train.log and VisualDL."""

import struct
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from visualdl.component import base_component as records

from ..core.console import progress_bar
from ..core.labels import UNKNOWN, LabelSpace
from ..data.loader import Update
from ..metrics.arrays import percent, ratio
from ..metrics.eval_prediction import apply_thresholds
from ..metrics.scores import Counts, count
from ..runtime.device import gpu_count, on_cuda
from ..runtime.process_group import ProcessGroup
from .job import Job
from .objective import Objective
from .state import Progress, TrainState
from .step import StepResult

_UPDATES_COUNTED_AT_ONCE, _MOST_LOGITS_HELD = 32, 1 << 22
_LOGS_BETWEEN_DETAILS = 10  # per-parameter gradients cost two operations a tensor
_SECONDS_BETWEEN_LINES = 2.0  # on a console that is no terminal; train.log gets every line
_PROBE_TERMS = 3  # in a line: a probe has terms for each head that it tries, and VisualDL gets all
_STARVED = 0.2  # the fraction of an epoch spent waiting for data that earns a hint
_KEPT = ("kept/acc1", "kept/ma", "kept/loss", "kept/epoch")
_TRACED = (3, 8)  # from and to which update of this process; the first ones are warming up


class Meter:
    """An epoch's training loss and scores. Its sums are the state's, so checkpoints hold them.

    Loss terms arrive already added over the processes. Hits are counted by each process alone
    until `gather`; they are whole numbers, so it does not matter when that is.
    """

    def __init__(
        self, space: LabelSpace, objective: Objective, group: ProcessGroup, state: TrainState
    ) -> None:
        self._space, self._objective, self._group = space, objective, group
        self._sums = state.epoch_sums
        self._hits = np.zeros(2 + 4 * len(space.attribute_names), np.int64)
        self._labels: list[np.ndarray] = []
        self._logits: list[np.ndarray] = []

    def add(self, update: Update, result: StepResult) -> None:
        self._add("loss", result.terms.astype(np.float64) * result.labelled)
        self._add("labelled", result.labelled)
        self._labels += [batch.labels for batch in update.batches]
        self._logits.append(result.logits)
        held = len(self._logits)
        if held == _UPDATES_COUNTED_AT_ONCE or held * result.logits.size > _MOST_LOGITS_HELD:
            self._count()

    def _count(self) -> None:
        if not self._logits:
            return
        labels = np.concatenate(self._labels)
        logits = np.concatenate(self._logits).reshape(-1, self._space.width)
        # Decisions need no probabilities: the likeliest output is the same, and 0.5 is logit 0.
        prediction = apply_thresholds(self._space, labels, logits, thresholds=0.0)
        known, cells = prediction.label != UNKNOWN, count(prediction)
        right = known & (prediction.label == prediction.predicted)
        self._hits += np.r_[right.sum(), known.sum(), cells.tp, cells.fn, cells.fp, cells.tn]
        self._labels, self._logits = [], []

    def gather(self) -> None:
        """Collective."""
        self._count()
        self._add("hits", self._group.all_reduce_array(self._hits))
        self._hits[:] = 0

    def close_epoch(self) -> dict[str, float]:
        """Collective. The epoch's columns of the history, from augmented images as they passed."""
        self.gather()
        sums = dict(self._sums)
        self._sums.clear()
        terms = ratio(sums["loss"], sums["labelled"])
        row = {"train_loss": round(float((terms * self._objective.weights).sum()), 6)}
        for name, value in zip(self._objective.names, terms.tolist(), strict=True):
            row[f"train_loss_{name}"] = round(value, 6)
        right, known, *cells = sums["hits"]
        counts = Counts(*np.reshape(cells, (4, len(cells) // 4)))
        if known:
            row["train_acc1"] = percent(right / known)
        if counts.scorable.any():
            row["train_ma"] = percent(counts.ma)
        return row

    def _add(self, key: str, values: np.ndarray) -> None:
        self._sums[key] = (values + self._sums.get(key, 0)).tolist()


class Log:
    """train.log, whose lines also go to the console. With no path, it is silent."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def write(self, text: str) -> None:
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"{text}\n")

    def say(self, text: str) -> None:
        self.write(text)
        if self._path:
            print(text, flush=True)


class Events:
    """VisualDL's event file. Steps are thousandths of an epoch, so that any two runs line up.

    VisualDL's LogWriter cannot say how much has reached the file. A checkpoint notes the length and
    a resume cuts the file back to it, so that a resumed run is one curve with no step repeated.
    """

    def __init__(self, run: Path, keep_bytes: int) -> None:
        self._file = (run / "vdlrecords.oarlock.log").open("ab", buffering=0)
        self._file.truncate(min(keep_bytes, self.length()))

    def length(self) -> int:
        return self._file.seek(0, 2)

    def close(self) -> None:
        self._file.close()

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._write(*(records.scalar(tag, value, step, _now()) for tag, value in values.items()))

    def images(self, tag: str, images: np.ndarray, step: int) -> None:
        """uint8 [images, height, width, 3], as one grid."""
        self._write(records.image(tag, images, step, _now(), dataformats="NHWC"))

    def hyperparameters(self, name: str, params: Mapping[str, Any], tag: str) -> None:
        """The table shows the last value of `tag`, and of each in `_KEPT`."""
        # VisualDL raises on a boolean, drops lists and nulls, and shows a dotted key as blank.
        plain = {
            key.replace(".", "/"): value if type(value) in (int, float) else str(value)
            for key, value in params.items()
        }
        self._write(records.hparam(name, plain, list(dict.fromkeys([*_KEPT, tag])), _now()))

    def _write(self, *items: Any) -> None:
        encoded = [item.SerializeToString() for item in items]
        self._file.write(b"".join(struct.pack("<Q", len(data)) + data for data in encoded))


def _now() -> int:
    return round(time.time() * 1000)


@dataclass
class _Pace:
    """Throughput since some moment."""

    began: float = field(default_factory=time.perf_counter)
    images: int = 0
    updates: int = 0
    waited: float = 0.0

    def seconds(self) -> float:
        return max(time.perf_counter() - self.began, 1e-9)


class Monitor:
    """Only the main process has `events`; the other processes' monitors show nothing."""

    def __init__(
        self, job: Job, updates_per_epoch: int, terms: list[str], log: Log, events: Events | None
    ) -> None:
        self._epochs, self._updates, self._terms = job.train.epochs, updates_per_epoch, terms
        self._terms_shown = _PROBE_TERMS if job.model.freeze is True else len(terms)
        self._log_every = job.runtime.log_every
        self._backbone_lr_scale = job.train.optimizer.backbone_lr_scale
        self.log, self.events = log, events
        self._run, self._last_line, self._hinted = _Pace(), 0.0, False

    @contextmanager
    def epoch(self, progress: Progress) -> Iterator[None]:
        """Encloses the updates of one epoch."""
        self._epoch, self._recent = _Pace(), _Pace()
        # A new bar each time: a restarted one would erase as many lines as it once had.
        self._bar = progress_bar() if self.events and sys.stdout.isatty() else None
        if self._bar:
            title = f"epoch {progress.epoch + 1}/{self._epochs}"
            self._task = self._bar.add_task(title, total=self._updates, completed=progress.position)
        with self._bar or nullcontext():
            yield
        self._trained_seconds = self._epoch.seconds()

    def wants_detail(self, progress: Progress) -> bool:
        """Whether the coming update should measure each parameter's gradient."""
        logs, rest = divmod(progress.update + 1, self._log_every)
        due = progress.update == 0 or (rest == 0 and logs % _LOGS_BETWEEN_DETAILS == 0)
        return self.events is not None and due

    def updated(
        self, progress: Progress, update: Update, result: StepResult, lr: float, waited: float
    ) -> None:
        if self.events is None:
            return
        for pace in (self._run, self._epoch, self._recent):
            pace.images += len(update.rows)
            pace.updates += 1
            pace.waited += waited
        if self._bar:
            self._bar.update(self._task, advance=1, note=self._status(progress, result, lr))
        if progress.update == 1 and update.batches[0].inputs.ndim == 4:
            self.events.images("augmented", update.batches[0].inputs[:32], 0)
        if progress.update > 1 and progress.update % self._log_every:
            return
        step = 1000 * progress.epoch + 1000 * progress.position // self._updates
        self.events.scalars(self._scalars(result, lr), step)
        place = f"{progress.epoch + 1}/{self._epochs} {progress.position}/{self._updates}"
        line = f"epoch {place} | {self._status(progress, result, lr)}"
        if self._bar or time.monotonic() - self._last_line < _SECONDS_BETWEEN_LINES:
            self.log.write(line)
        else:
            self._last_line = time.monotonic()
            self.log.say(line)
        self._recent = _Pace()

    def epoch_ended(self, row: Mapping[str, float], kept: Mapping[str, float] | None) -> None:
        """`kept` are the val scores of its weights, if those are the best so far."""
        if self.events is None:
            return
        scalars = {key.replace("_", "/", 1): v for key, v in row.items() if "_" in key}
        if kept:
            scalars |= {f"kept/{k}": v for k, v in {**kept, "epoch": row["epoch"]}.items()}
        self.events.scalars(scalars, 1000 * int(row["epoch"]))
        parts = [
            " ".join([side, *(f"{key} {row[f'{side}_{key}']:.4g}" for key in keys)])
            for side in ("train", "val", "ema")
            if (keys := [key for key in ("loss", "acc1", "ma") if f"{side}_{key}" in row])
        ]
        parts.append(f"{self._epoch.images / self._trained_seconds:,.1f} images/s")
        best = " | best so far" if kept else ""
        self.log.say(f"epoch {row['epoch']}/{self._epochs} done | {' | '.join(parts)}{best}")
        starved = self._epoch.waited / self._trained_seconds
        if starved > _STARVED and self._epoch.waited > 1 and not self._hinted:
            self._hinted = True
            self.log.say(
                f"Hint: the device waited for data {starved:.0%} of the time. Raise "
                "runtime.workers, use data.pack.format: raw, or keep artifacts/ on a faster disk."
            )

    def _scalars(self, result: StepResult, lr: float) -> dict[str, float]:
        terms = zip(self._terms, result.terms.tolist(), strict=True)
        scalars = {f"loss/{name}": value for name, value in terms}
        scalars |= {"lr/head": lr, "lr/backbone": lr * self._backbone_lr_scale}
        scalars["loss_scale"] = result.loss_scale or 1.0
        if not result.skipped:
            scalars["gradient/norm"] = result.gradient_norm
            scalars |= {f"mean_gradient/{k}": v for k, v in result.gradient_means.items()}
        return scalars

    def _status(self, progress: Progress, result: StepResult, lr: float) -> str:
        recent = self._recent
        shown = zip(self._terms[: self._terms_shown], result.terms, strict=False)
        terms = " ".join(f"{name} {value:.3f}" for name, value in shown)
        lrs = f"lr {lr:.2e}"
        if self._backbone_lr_scale != 1:
            lrs += f" (backbone {lr * self._backbone_lr_scale:.2e})"
        to_go = (self._epochs - progress.epoch) * self._updates - progress.position
        left = timedelta(seconds=round(to_go * self._run.seconds() / self._run.updates))
        return (
            f"{terms} | {lrs} | {recent.images / recent.seconds():,.1f} images/s | "
            f"data wait {recent.waited / recent.seconds():.0%} | {left} left"
        )


@contextmanager
def profiling(path: Path | None, say: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Yields what to call after each update. With no path, nothing is traced."""
    if path and paddle.is_compiled_with_cuda() and not gpu_count():
        say("runtime.profile: Paddle's GPU build cannot trace without a GPU, so there is no trace.")
        path = None
    if path is None:
        yield lambda: None
        return

    def write(profiler: paddle.profiler.Profiler) -> None:
        profiler.export(str(path), "json")
        say(f"Wrote a trace of a few updates to {path}.")

    kinds = paddle.profiler.ProfilerTarget
    targets = [kinds.CPU, kinds.GPU] if on_cuda() else [kinds.CPU]
    with paddle.profiler.Profiler(targets=targets, scheduler=_TRACED, on_trace_ready=write) as run:
        yield run.step
