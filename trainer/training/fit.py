"""The training loop."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import chain, groupby, pairwise

from ..core.errors import Interrupted
from ..data.loader import Loader
from .checkpointer import Checkpointer
from .config import TrainParams
from .logs.monitor import Monitor
from .meter import Meter
from .optim.schedule import Schedule
from .probe import reading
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


@dataclass(frozen=True)
class _Candidate:
    """One thing that an epoch could save, and how it does on val."""

    weights: str  # raw or ema
    features: str | None  # last or layers, where val chooses
    metrics: dict[str, float]


def fit(run: Run) -> None:
    """Train from wherever `run.state` stands to the end."""
    while run.state.progress.epoch < run.params.epochs and not _out_of_patience(run):
        _train_epoch(run)
        _close_epoch(run, _validate(run))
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


def _validate(run: Run) -> list[_Candidate]:
    """The val metrics of the raw weights and of their average, for each choice of features."""
    candidates: list[_Candidate] = []
    if run.validator is None:
        return candidates
    network, ema = run.state.network, run.state.ema
    network.eval()
    for kind in ("raw", "ema") if ema else ("raw",):
        for features in ("last", "layers") if network.rival else (None,):
            weights = ema.swapped_in() if ema and kind == "ema" else nullcontext()
            with weights, reading(network, features):
                metrics = run.validator(run.should_stop)
            if metrics is None:
                raise _stop(run)
            candidates.append(_Candidate(kind, features, metrics))
    return candidates


def _close_epoch(run: Run, candidates: list[_Candidate]) -> None:
    """Add the epoch to the history, and keep its weights if they are the best so far."""
    state, progress = run.state, run.state.progress
    row = {"epoch": progress.epoch + 1, "lr": float(f"{_lr(run, progress.position - 1):.6g}")}
    row |= run.meter.close_epoch()
    best = progress.best
    for kind, rivals in groupby(candidates, lambda one: one.weights):
        assert run.validator
        prefix, rank = "ema" if kind == "ema" else "val", run.validator.rank
        *_, ahead = ranked = sorted(rivals, key=lambda one: rank(one.metrics))
        metrics = ahead.metrics
        row[f"{prefix}_score"] = run.validator.score(metrics)
        # That column drives the plateau schedule, so a user's metric of its name gets another.
        row |= {f"{prefix}_{'metrics_score' if k == 'score' else k}": v for k, v in metrics.items()}
        scores = {one.features: run.validator.score(one.metrics) for one in ranked if one.features}
        row |= {f"{prefix}_score_{features}": scores[features] for features in sorted(scores)}
        if best is None or rank(metrics) > rank(best["val"]):
            best = {"epoch": progress.epoch + 1, "weights": kind, "val": metrics}
            best |= {"features": ahead.features} if ahead.features else {}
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
