"""The training loop, and the parts that it drives."""

import time
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import paddle

from ..core.errors import Interrupted
from ..core.labels import UNKNOWN
from ..core.params import flatten
from ..data.loader import Loader, Sampler
from ..models.backbones.stack import frozen_layers
from ..models.network import Head
from ..runtime.device import upload
from ..runtime.precision import compile_model
from ..runtime.process_group import ProcessGroup
from ..runtime.stopping import StopRequest
from .checkpoints import Checkpoints, Snapshot
from .data_source import open_data_source
from .distillation import Distillation, teacher_outputs, with_teacher
from .monitor import Events, Log, Meter, Monitor, profiling
from .objective import Objective
from .optimizer import Schedule
from .probe import (
    STRONGER_HEADS,
    add_projection,
    add_stronger_heads,
    heads_of,
    outputs_by_head,
    stronger_heads_of,
    with_weight_decay,
)
from .setup import Setup
from .state import TrainState
from .step import Stepper, StopFlags
from .validation import Validator, ValLogits


class Run:
    """The parts of a run. Only `state` holds anything that outlives an interruption."""

    def __init__(
        self,
        setup: Setup,
        group: ProcessGroup,
        folder: Path | None,
        log: Log,
        snapshot: Snapshot | None,
        stop: StopRequest,
        stack: ExitStack,
    ) -> None:
        """Collective. Only the main process has a `folder`. `stack` closes what is opened there."""
        job, pack, network = setup.job, setup.pack, setup.network
        params, space, val = job.train, pack.space, pack.rows("val")
        self.job, self.group, self.inputs, self.should_stop = job, group, setup.inputs, stop.is_set

        if _tunes_strength(setup, snapshot):
            add_stronger_heads(network)
        distillation = None
        if teacher := setup.teacher:
            log.say("\n".join([f"Learning from the teacher {teacher.folder}.", *teacher.notes]))
            taught = teacher_outputs(teacher, job, pack, group)
            if features := taught.shape[1] - space.width:
                add_projection(network, features)
            distillation = Distillation(params.distill, space, teacher.taught, features)
        source = open_data_source(job, setup.config, network, pack, group)
        make_batch = source.make_batch
        if teacher:
            make_batch = with_teacher(make_batch, taught, pack.rows("train"))
        rows, processes = _rows_to_learn(setup, log), group.world_size
        sampler = Sampler(rows, params.seed, params.batch_size, params.accum_steps, processes)
        self.loader = Loader(sampler, make_batch, group.rank, source.workers)

        frozen = frozen_layers(network.backbone, job.model.freeze)
        self.state = TrainState(network, with_weight_decay(params, len(rows)), frozen)
        if snapshot:
            self.state.restore(snapshot)
        labels = pack.labels[pack.rows("train")]
        heads = list(heads_of(network)), list(stronger_heads_of(network))
        objective = Objective(params.loss, space, labels, network.aux_names, distillation, *heads)
        model = compile_model(source.model) if params.to_static else source.model
        self.stepper = Stepper(self.state, model, objective, pack.labels, params, group)
        self.schedule = Schedule(params)
        self.validator = Validator(params, space, pack.labels[val], group) if len(val) else None
        self.val_logits, self.space, self.shift = source.val_logits, space, objective.shift

        self.checkpoints = Checkpoints(folder) if folder else None
        events = None
        if folder:
            kept_bytes = snapshot.about["events_bytes"] if snapshot else 0
            events = stack.enter_context(closing(Events(folder, kept_bytes)))
            if events.length() == 0:
                shown = [f"kept/{k}" for k in self.validator.selected] if self.validator else []
                events.hyperparameters(folder.name, flatten(setup.params), shown or ["train/loss"])
        self.meter = Meter(space, objective, group, self.state.epoch_sums)
        self.monitor = Monitor(job, sampler.updates_per_epoch, objective.names, log, events)
        trace = folder / "trace.json" if folder and job.runtime.profile else None
        self.after_update = stack.enter_context(profiling(trace, log.say))


@dataclass(frozen=True)
class _Validated:
    metrics: dict[str, float]
    stronger: dict[str, str]  # by attribute, the stronger head that answered for it


def _tunes_strength(setup: Setup, snapshot: Snapshot | None) -> bool:
    """Whether val chooses each attribute's weight decay. A resumed run keeps the heads it had."""
    if snapshot:
        return any(name.split(".")[0] in STRONGER_HEADS for name in snapshot.tensors["model"])
    params, pack = setup.job.train, setup.pack
    is_cached_probe = params.optimizer.decays_by_count and not params.augment.is_random
    return is_cached_probe and bool(pack.space.attributes) and len(pack.rows("val")) > 0


def _rows_to_learn(setup: Setup, log: Log) -> np.ndarray:
    """Without a teacher, an image with no label teaches a head nothing."""
    rows = setup.pack.rows("train")
    labelled = rows[(setup.pack.labels[rows] != UNKNOWN).any(axis=1)]
    if setup.teacher:
        return rows
    if len(labelled) < len(rows) / 2:
        log.say(
            f"Only {len(labelled):,} of {len(rows):,} training images have a label. A teacher can "
            "use the others: see `oarlock recipe distill`."
        )
    return labelled if setup.config.standardized and len(labelled) else rows


def fit(run: Run) -> float:
    """Train from where `run.state` stands to the end. Gives the last epoch's training seconds."""
    state, patience, seconds = run.state, run.job.train.early_stopping, 0.0
    while state.progress.epoch < run.job.train.epochs:
        if patience and state.progress.stale_epochs >= patience:
            run.monitor.log.say(f"Stopping early: no new best in {patience} epochs.")
            break
        began = time.perf_counter()
        _train_epoch(run)
        seconds = time.perf_counter() - began
        _close_epoch(run, _validate(run))
        _save_checkpoint(run)
    return seconds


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


def _validate(run: Run) -> dict[str, dict[str, _Validated]]:
    """The val metrics of the `raw` and the `ema` weights, for each head."""
    results: dict[str, dict[str, _Validated]] = {}
    if run.validator is None:
        return results
    ema, network = run.state.ema, run.state.network
    network.eval()
    for weights in ("raw", "ema") if ema else ("raw",):
        for name, head in heads_of(network).items():
            with ema.swapped_in() if ema and weights == "ema" else nullcontext():
                chosen = {}
                if stronger := stronger_heads_of(network):
                    each = {
                        k: _val_logits(run, v, {}) for k, v in ({name: head} | stronger).items()
                    }
                    chosen = run.validator.choose_heads(each)
                metrics = run.validator(_val_logits(run, head, chosen), run.should_stop)
            if metrics is None:
                raise _stop(run)
            results.setdefault(weights, {})[name] = _Validated(metrics, chosen)
    return results


def _val_logits(run: Run, head: Head, chosen: dict[str, str]) -> ValLogits:
    """As the saved model would give them."""
    stronger, shift = stronger_heads_of(run.state.network), upload(run.shift)
    masks = {name: upload(mask) for name, mask in outputs_by_head(run.space, chosen).items()}

    def forward(features: paddle.Tensor) -> paddle.Tensor:
        logits = head(features)
        for name, mask in masks.items():
            logits = paddle.where(mask, stronger[name](features), logits)
        return logits.astype("float32") - shift

    return partial(run.val_logits, forward)


def _close_epoch(run: Run, results: dict[str, dict[str, _Validated]]) -> None:
    """Add the epoch to the history, and keep its weights if they are the best so far."""
    state, progress = run.state, run.state.progress
    row = {"epoch": progress.epoch + 1, "lr": float(f"{_lr(run, progress.position - 1):.6g}")}
    row |= run.meter.close_epoch()
    best = progress.best
    for weights, by_head in results.items():
        assert run.validator
        prefix, rank = "ema" if weights == "ema" else "val", run.validator.rank
        head, found = max(by_head.items(), key=lambda item: rank(item[1].metrics))
        metrics = found.metrics
        row[f"{prefix}_score"] = run.validator.score(metrics)
        # That column drives the plateau schedule, so a user's metric of its name gets another.
        row |= {f"{prefix}_{'metrics_score' if k == 'score' else k}": v for k, v in metrics.items()}
        for name in sorted(filter(None, by_head)):
            row[f"{prefix}_score_{name}"] = run.validator.score(by_head[name].metrics)
        if best is None or rank(metrics) > rank(best["val"]):
            best = {"epoch": progress.epoch + 1, "weights": weights, "val": metrics}
            best |= {"features": head} if head else {}
            best |= {"stronger": found.stronger} if found.stronger else {}
            state.keep_as_best(averaged=weights == "ema")
    state.progress = progress.after_epoch(row, best)
    if best and best is not progress.best:
        run.monitor.kept(best["epoch"], best["val"])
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
        events_bytes = run.monitor.events.length()
        run.checkpoints.add(run.state.snapshot(inputs=run.inputs, events_bytes=events_bytes))
    run.group.barrier()  # nobody leaves until it is on disk


def _stop(run: Run) -> Interrupted:
    _save_checkpoint(run)
    return Interrupted(
        f"Stopped after update {run.state.progress.update}, with a checkpoint. "
        "Run the same command again to carry on."
    )
