"""What a run shows while it trains: the console, train.log and VisualDL."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from ...core.console import progress_bar
from ...data.loader import Update
from ..progress import Progress
from ..step import StepResult
from .events import Events

_LOGS_BETWEEN_DETAILS = 10  # per-parameter gradients cost two operations a tensor
_SECONDS_BETWEEN_LINES = 2.0  # on a console that is no terminal; train.log gets every line
_STARVED = 0.2  # the share of an epoch spent waiting for data that earns a hint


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


@dataclass(frozen=True)
class Plan:
    epochs: int
    updates_per_epoch: int
    terms: list[str]
    backbone_lr_scale: float
    log_every: int


@dataclass
class _Pace:
    """Throughput since some moment."""

    began: float
    images: int = 0
    updates: int = 0
    waited: float = 0.0

    def seconds(self) -> float:
        return max(time.perf_counter() - self.began, 1e-9)


class Monitor:
    """Only the main process has `events`; the other processes' monitors show nothing."""

    def __init__(self, plan: Plan, log: Log, events: Events | None) -> None:
        self._plan, self.log, self._events = plan, log, events
        self._run = self._epoch = self._recent = _Pace(time.perf_counter())
        self._last_line = 0.0
        self._hinted = False

    @contextmanager
    def epoch(self, progress: Progress) -> Iterator[None]:
        """Encloses the updates of one epoch."""
        self._epoch, self._recent = _Pace(time.perf_counter()), _Pace(time.perf_counter())
        # A new bar each time: a restarted one would erase as many lines as it once had.
        self._bar = progress_bar() if self._events and sys.stdout.isatty() else None
        with ExitStack() as stack:
            if self._bar:
                self._task = self._bar.add_task(
                    f"epoch {progress.epoch + 1}/{self._plan.epochs}",
                    total=self._plan.updates_per_epoch,
                    completed=progress.position,
                )
                stack.enter_context(self._bar)
            yield
        self._trained_seconds = self._epoch.seconds()

    def wants_detail(self, progress: Progress) -> bool:
        """Whether the coming update should measure each parameter's gradient."""
        logs, rest = divmod(progress.update + 1, self._plan.log_every)
        due = progress.update == 0 or (rest == 0 and logs % _LOGS_BETWEEN_DETAILS == 0)
        return self._events is not None and due

    def updated(
        self, progress: Progress, update: Update, result: StepResult, lr: float, waited: float
    ) -> None:
        if self._events is None:
            return
        for pace in (self._run, self._epoch, self._recent):
            pace.images += len(update.rows)
            pace.updates += 1
            pace.waited += waited
        if self._bar:
            self._bar.update(self._task, advance=1, note=self._status(progress, result, lr))
        if progress.update == 1 and update.batches[0].inputs.ndim == 4:
            self._events.images("augmented", update.batches[0].inputs[:32], 0)
        if progress.update == 1 or progress.update % self._plan.log_every == 0:
            self._events.scalars(self._scalars(result, lr), self._step(progress))
            self._line(progress, self._status(progress, result, lr))
            self._recent = _Pace(time.perf_counter())

    def epoch_ended(self, row: Mapping[str, float], is_best: bool) -> None:
        if self._events is None:
            return
        scalars = {key.replace("_", "/", 1): v for key, v in row.items() if "_" in key}
        self._events.scalars(scalars, 1000 * int(row["epoch"]))
        parts = [
            " ".join([side, *(f"{key} {row[f'{side}_{key}']:.4g}" for key in keys)])
            for side in ("train", "val", "ema")
            if (keys := [key for key in ("loss", "acc1", "ma") if f"{side}_{key}" in row])
        ]
        parts.append(f"{self._epoch.images / self._trained_seconds:,.1f} images/s")
        best = " | best so far" if is_best else ""
        self.log.say(f"epoch {row['epoch']}/{self._plan.epochs} done | {' | '.join(parts)}{best}")
        starved = self._epoch.waited / self._trained_seconds
        if starved > _STARVED and self._epoch.waited > 1 and not self._hinted:
            self._hinted = True
            self.log.say(
                f"Hint: the device waited for data {starved:.0%} of the time. Raise "
                "runtime.workers, use data.pack.format: raw, or keep artifacts/ on a faster disk."
            )

    def events_length(self) -> int:
        return self._events.length() if self._events else 0

    def _step(self, progress: Progress) -> int:
        return 1000 * progress.epoch + 1000 * progress.position // self._plan.updates_per_epoch

    def _scalars(self, result: StepResult, lr: float) -> dict[str, float]:
        terms = zip(self._plan.terms, result.terms.tolist(), strict=True)
        scalars = {f"loss/{name}": value for name, value in terms}
        scalars |= {"lr/head": lr, "lr/backbone": lr * self._plan.backbone_lr_scale}
        scalars["loss_scale"] = result.loss_scale or 1.0
        if not result.skipped:
            scalars["gradient/norm"] = result.gradient_norm
            scalars |= {f"mean_gradient/{k}": v for k, v in result.gradient_means.items()}
        return scalars

    def _status(self, progress: Progress, result: StepResult, lr: float) -> str:
        plan, recent = self._plan, self._recent
        terms = " ".join(f"{n} {v:.3f}" for n, v in zip(plan.terms, result.terms, strict=True))
        lrs = f"lr {lr:.2e}"
        if plan.backbone_lr_scale != 1:
            lrs += f" (backbone {lr * plan.backbone_lr_scale:.2e})"
        to_go = (plan.epochs - progress.epoch) * plan.updates_per_epoch - progress.position
        left = timedelta(seconds=round(to_go * self._run.seconds() / self._run.updates))
        return (
            f"{terms} | {lrs} | {recent.images / recent.seconds():,.1f} images/s | "
            f"data wait {recent.waited / recent.seconds():.0%} | {left} left"
        )

    def _line(self, progress: Progress, status: str) -> None:
        plan = self._plan
        place = f"{progress.epoch + 1}/{plan.epochs} {progress.position}/{plan.updates_per_epoch}"
        line = f"epoch {place} | {status}"
        if self._bar or time.monotonic() - self._last_line < _SECONDS_BETWEEN_LINES:
            self.log.write(line)
        else:
            self._last_line = time.monotonic()
            self.log.say(line)
