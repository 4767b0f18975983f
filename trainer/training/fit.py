"""The training loop."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

from ..core.errors import Interrupted
from ..data.loader import Loader
from ..runtime.process_group import ProcessGroup
from .checkpoints import Checkpoints, Snapshot
from .job import Job
from .monitor import Meter, Monitor
from .optimizer import Schedule
from .state import TrainState
from .step import Stepper, StopFlags
from .validation import Validator, ValLogits


@dataclass(frozen=True)
class Run:
    """The parts of a run. Of these, only `state` holds anything that outlives an interruption."""

    job: Job
    group: ProcessGroup
    inputs: dict[str, Any]  # what `resume_from` compares
    state: TrainState
    loader: Loader
    schedule: Schedule
    stepper: Stepper
    meter: Meter
    validator: Validator | None  # None with an empty val split
    val_logits: dict[str, ValLogits]  # by head
    checkpoints: Checkpoints | None  # only the main process has them
    monitor: Monitor
    should_stop: Callable[[], bool]
    after_update: Callable[[], None]


def fit(run: Run) -> None:
    """Train from wherever `run.state` stands to the end."""
    state, patience = run.state, run.job.train.early_stopping
    while state.progress.epoch < run.job.train.epochs:
        if patience and state.progress.stale_epochs >= patience:
            run.monitor.log.say(f"Stopping early: no new best in {patience} epochs.")
            return
        _train_epoch(run)
        _close_epoch(run, _validate(run))
        _save_checkpoint(run)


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
            flags = StopFlags(stop=run.should_stop(), checkpoint=_checkpoint_is_due(run))
            detail = run.monitor.wants_detail(progress)
            result = run.stepper.step(update, upcoming, lr, flags, detail)
            progress = run.state.progress = progress.after_update(result.skipped)
            run.meter.add(update, result)
            run.monitor.updated(progress, update, result, lr, waited)
            run.after_update()
            if result.flags.stop:
                raise _stop(run)
            if result.flags.checkpoint:
                _save_checkpoint(run)
            asked = time.perf_counter()


def _validate(run: Run) -> dict[str, dict[str, dict[str, float]]]:
    """The val metrics of the `raw` and the `ema` weights, for each head."""
    results: dict[str, dict[str, dict[str, float]]] = {}
    if run.validator is None:
        return results
    ema = run.state.ema
    run.state.network.eval()
    for weights in ("raw", "ema") if ema else ("raw",):
        for head, logits in run.val_logits.items():
            with ema.swapped_in() if ema and weights == "ema" else nullcontext():
                metrics = run.validator(logits, run.should_stop)
            if metrics is None:
                raise _stop(run)
            results.setdefault(weights, {})[head] = metrics
    return results


def _close_epoch(run: Run, results: dict[str, dict[str, dict[str, float]]]) -> None:
    """Add the epoch to the history, and keep its weights if they are the best so far."""
    state, progress = run.state, run.state.progress
    row = {"epoch": progress.epoch + 1, "lr": float(f"{_lr(run, progress.position - 1):.6g}")}
    row |= run.meter.close_epoch()
    best = progress.best
    for weights, by_head in results.items():
        assert run.validator
        prefix, rank = "ema" if weights == "ema" else "val", run.validator.rank
        head, metrics = max(by_head.items(), key=lambda item: rank(item[1]))
        row[f"{prefix}_score"] = run.validator.score(metrics)
        # That column drives the plateau schedule, so a user's metric of its name gets another.
        row |= {f"{prefix}_{'metrics_score' if k == 'score' else k}": v for k, v in metrics.items()}
        for name in sorted(filter(None, by_head)):
            row[f"{prefix}_score_{name}"] = run.validator.score(by_head[name])
        if best is None or rank(metrics) > rank(best["val"]):
            best = {"epoch": progress.epoch + 1, "weights": weights, "val": metrics}
            best |= {"features": head} if head else {}
            state.keep_as_best(averaged=weights == "ema")
    state.progress = progress.after_epoch(row, best)
    run.monitor.epoch_ended(row, is_best=best is not progress.best)


def _lr(run: Run, position: int) -> float:
    progress = run.state.progress
    epoch = progress.epoch + position / run.loader.sampler.updates_per_epoch
    if run.validator is None:
        return run.schedule.lr(epoch)
    losses = [row["val_loss"] for row in progress.history]
    scores = [row["val_score"] * run.validator.sign for row in progress.history]
    return run.schedule.lr(epoch, losses, scores)


def _checkpoint_is_due(run: Run) -> bool:
    seconds = run.job.runtime.checkpoint_seconds
    return run.checkpoints is not None and time.monotonic() - run.checkpoints.last_added >= seconds


def _save_checkpoint(run: Run) -> None:
    """Collective. All processes hold the same state, so only the main one writes."""
    run.meter.gather()
    if run.checkpoints and run.monitor.events:
        snapshot = run.state.snapshot()
        extra = {"inputs": run.inputs, "events_bytes": run.monitor.events.length()}
        run.checkpoints.add(Snapshot(snapshot.about | extra, snapshot.tensors))
    run.group.barrier()  # nobody leaves until it is on disk


def _stop(run: Run) -> Interrupted:
    _save_checkpoint(run)
    return Interrupted(
        f"Stopped after update {run.state.progress.update}, with a checkpoint. "
        "Run the same command again to carry on."
    )
