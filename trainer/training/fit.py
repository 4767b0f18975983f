"""The training loop, and the parts that it drives."""

import time
from contextlib import ExitStack, closing, nullcontext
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
from ..models.heads import Head
from ..runtime.device import upload
from ..runtime.process_group import ProcessGroup
from ..runtime.stopping import StopRequest
from . import probe
from .checkpoints import Checkpoints, Snapshot
from .data_source import DataSource
from .distillation import Distillation, with_teacher
from .monitor import Events, Log, Meter, Monitor, profiling
from .objective import Objective
from .optimizer import Schedule
from .setup import Setup
from .state import TrainState
from .step import Stepper, StopFlags
from .validation import Validator, ValLogits

# A head's val metrics; and by attribute, the stronger head that answered for it.
_Validated = tuple[dict[str, float], dict[str, str]]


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
            probe.add_stronger_heads(network)
        source = DataSource(job, setup.config, network, pack, group)
        make_batch, distillation = source.make_batch, None
        if teacher := setup.teacher:
            log.say("\n".join([f"Learning from the teacher {teacher.folder}.", *teacher.notes]))
            make_batch = with_teacher(make_batch, teacher, job, pack, group)
            distillation = Distillation(params.distill, space, teacher.taught)
        rows, processes = _rows_to_learn(setup, log), group.world_size
        sampler = Sampler(rows, params.seed, params.batch_size, params.accum_steps, processes)
        self.loader = Loader(sampler, make_batch, group.rank, source.workers)

        frozen = frozen_layers(network.backbone, job.model.freeze)
        self.state = TrainState(network, probe.with_weight_decay(params, len(rows)), frozen)
        if snapshot:
            self.state.restore(snapshot)
        labels = pack.labels[pack.rows("train")]
        heads = list(probe.heads_of(network)), list(probe.stronger_heads_of(network))
        objective = Objective(params.loss, space, labels, network.aux_names, distillation, *heads)
        model = source.model
        if params.to_static:  # with no backend: on CUDA that would be CINN, which no test reaches
            model = paddle.jit.to_static(model, full_graph=True, backend=None)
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
                shown = f"kept/{self.validator.selected}" if self.validator else "train/loss"
                events.hyperparameters(folder.name, flatten(setup.params), shown)
        self.meter = Meter(space, objective, group, self.state)
        self.monitor = Monitor(job, sampler.updates_per_epoch, objective.names, log, events)
        trace = folder / "trace.json" if folder and job.runtime.profile else None
        self.after_update = stack.enter_context(profiling(trace, log.say))


def _tunes_strength(setup: Setup, snapshot: Snapshot | None) -> bool:
    """Whether val chooses each attribute's weight decay. A resumed run keeps the heads it had."""
    if snapshot:
        return any(name.split(".")[0] in probe.STRONGER_HEADS for name in snapshot.tensors["model"])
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
        state.network.eval()
        kinds = ("raw", "ema") if state.ema else ("raw",)
        _close_epoch(run, {kind: _validate(run, kind == "ema") for kind in kinds if run.validator})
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
            age = time.monotonic() - run.checkpoints.last_added if run.checkpoints else 0
            flags = StopFlags(run.should_stop(), age >= run.job.runtime.checkpoint_seconds)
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


def _validate(run: Run, averaged: bool) -> dict[str, _Validated]:
    """Each head, with the raw weights or the `averaged` ones."""
    assert run.validator
    ema, stronger, results = run.state.ema, probe.stronger_heads_of(run.state.network), {}
    with ema.swapped_in() if ema and averaged else nullcontext():
        for name, head in probe.heads_of(run.state.network).items():
            each = {k: _val_logits(run, v, {}) for k, v in ({name: head} | stronger).items()}
            chosen = run.validator.choose_heads(each) if stronger else {}
            metrics = run.validator(_val_logits(run, head, chosen), run.should_stop)
            if metrics is None:
                break
            results[name] = metrics, chosen
    if metrics is None:  # with the raw weights back in place
        raise _stop(run)
    return results


def _val_logits(run: Run, head: Head, chosen: dict[str, str]) -> ValLogits:
    """As the saved model would give them."""
    stronger, shift = probe.stronger_heads_of(run.state.network), upload(run.shift)
    masks = {name: upload(mask) for name, mask in probe.outputs_by_head(run.space, chosen).items()}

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
        head, (metrics, stronger) = max(by_head.items(), key=lambda item: rank(item[1][0]))
        row[f"{prefix}_score"] = run.validator.score(metrics)
        # That column drives the plateau schedule, so a user's metric of its name gets another.
        row |= {f"{prefix}_{'metrics_score' if k == 'score' else k}": v for k, v in metrics.items()}
        for name in sorted(filter(None, by_head)):
            row[f"{prefix}_score_{name}"] = run.validator.score(by_head[name][0])
        if best is None or rank(metrics) > rank(best["val"]):
            best = {"epoch": progress.epoch + 1, "weights": weights, "val": metrics}
            best |= {"features": head} if head else {}
            best |= {"stronger": stronger} if stronger else {}
            state.keep_as_best(averaged=weights == "ema")
    state.progress = progress.after_epoch(row, best)
    run.monitor.epoch_ended(row, best["val"] if best and best is not progress.best else None)


def _lr(run: Run, position: int) -> float:
    progress = run.state.progress
    epoch = progress.epoch + position / run.loader.sampler.updates_per_epoch
    rows, sign = (progress.history, run.validator.sign) if run.validator else ([], 1)
    scores = [row["val_score"] * sign for row in rows]
    return run.schedule.lr(epoch, [row["val_loss"] for row in rows], scores)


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
