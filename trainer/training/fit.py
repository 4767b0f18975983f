"""The training loop."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import chain, pairwise

from ..core.errors import Interrupted
from ..data.loader import Loader
from .checkpointer import Checkpointer
from .config import TrainParams
from .logs.monitor import Monitor
from .meter import Meter
from .optim.schedule import Schedule
from .state import TrainState
from .step import Requests, Stepper
from .validation import Validator


@dataclass(frozen=True)
class Run:
    """The parts of a run. Of these, only `state` holds anything that outlives an interruption."""

    params: TrainParams
    state: TrainState
    loader: Loader
    schedule: Schedule
    stepper: Stepper
    meter: Meter
    validator: Validator | None  # None with an empty val split
    checkpointer: Checkpointer
    monitor: Monitor
    should_stop: Callable[[], bool]
    after_update: Callable[[], None]


def fit(run: Run) -> None:
    """Train from wherever `run.state` stands to the end."""
    while run.state.progress.epoch < run.params.epochs and not _out_of_patience(run):
        _train_epoch(run)
        scores = _validate(run)
        _close_epoch(run, scores)
        run.checkpointer.save()
    if run.state.progress.epoch < run.params.epochs:
        run.monitor.log.say(f"Stopping early: no new best in {run.params.early_stopping} epochs.")


def _train_epoch(run: Run) -> None:
    progress = run.state.progress
    run.state.train_mode()
    updates = run.loader.updates(progress.epoch, progress.position)
    with closing(updates), run.monitor.epoch(progress):
        asked = time.perf_counter()
        for update, upcoming in pairwise(chain(updates, [None])):
            assert update
            waited = time.perf_counter() - asked
            lr = _lr(run, progress.position)
            asks = Requests(stop=run.should_stop(), checkpoint=run.checkpointer.is_due())
            detail = run.monitor.wants_detail(progress)
            result = run.stepper.step(update, upcoming, lr, asks, detail)
            progress = run.state.progress = progress.after_update(result.skipped)
            run.meter.add(update, result)
            run.monitor.updated(progress, update, result, lr, waited)
            run.after_update()
            if result.requests.stop:
                raise _stop(run)
            if result.requests.checkpoint:
                run.checkpointer.save()
            asked = time.perf_counter()


def _lr(run: Run, position: int) -> float:
    progress = run.state.progress
    epoch = progress.epoch + position / run.loader.sampler.updates_per_epoch
    if run.validator is None:
        return run.schedule.lr(epoch)
    losses = [row["val_loss"] for row in progress.history]
    scores = [row["val_score"] * run.validator.sign for row in progress.history]
    return run.schedule.lr(epoch, losses, scores)


def _validate(run: Run) -> dict[str, dict[str, float]]:
    """The val metrics of the raw weights, and of their average."""
    scores: dict[str, dict[str, float]] = {}
    if run.validator is None:
        return scores
    run.state.network.eval()
    ema = run.state.ema
    for kind in ("raw", "ema") if ema else ("raw",):
        with ema.swapped_in() if ema and kind == "ema" else nullcontext():
            metrics = run.validator(run.should_stop)
        if metrics is None:
            raise _stop(run)
        scores[kind] = metrics
    return scores


def _close_epoch(run: Run, scores: dict[str, dict[str, float]]) -> None:
    """Add the epoch to the history, and keep its weights if they are the best so far."""
    state, progress = run.state, run.state.progress
    row = {"epoch": progress.epoch + 1, "lr": float(f"{_lr(run, progress.position - 1):.6g}")}
    row |= run.meter.close_epoch()
    best = progress.best
    for kind, metrics in scores.items():
        assert run.validator
        prefix, rank = "ema" if kind == "ema" else "val", run.validator.rank
        row[f"{prefix}_score"] = run.validator.score(metrics)
        # That column drives the plateau schedule, so a user's metric of its name gets another.
        row |= {f"{prefix}_{'metrics_score' if k == 'score' else k}": v for k, v in metrics.items()}
        if best is None or rank(metrics) > rank(best["val"]):
            best = {"epoch": progress.epoch + 1, "weights": kind, "val": metrics}
            state.keep_as_best(averaged=kind == "ema")
    state.progress = progress.after_epoch(row, best)
    run.monitor.epoch_ended(row, is_best=state.progress.stale_epochs == 0)


def _out_of_patience(run: Run) -> bool:
    patience, stale = run.params.early_stopping, run.state.progress.stale_epochs
    return patience is not None and stale is not None and stale >= patience


def _stop(run: Run) -> Interrupted:
    run.checkpointer.save()
    return Interrupted(
        f"Stopped after update {run.state.progress.update}, with a checkpoint. "
        "Run the same command again to carry on."
    )
