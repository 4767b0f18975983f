"""Putting a run together from its parts."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.params import flatten
from ..data.loader import Loader
from ..data.sampler import Sampler
from ..models.backbones.build import frozen_layers
from ..models.card import Card
from ..models.network import Network
from ..pack.reader import Pack
from ..runtime.compiling import compile_model
from ..runtime.device import on_gpu
from ..runtime.process_group import ProcessGroup
from ..runtime.profile import profiling
from ..runtime.stopping import StopRequest
from .checkpoint.store import Checkpoints, Snapshot
from .checkpointer import Checkpointer
from .distillation import Distillation
from .feed import build_feed
from .fit import Run
from .job import Job
from .logs.events import Events
from .logs.monitor import Log, Monitor, Plan
from .meter import Meter
from .objective import Objective
from .optim.schedule import Schedule
from .probe import has_label, with_weight_decay
from .state import TrainState
from .step import Stepper
from .teacher import Teacher, teacher_logits, with_teacher
from .validation import Validator


@dataclass(frozen=True)
class Setting:
    """What a run is made from."""

    job: Job
    group: ProcessGroup
    pack: Pack
    card: Card
    teacher: Teacher | None
    inputs: dict[str, Any]  # the params, and digests of the data and the starting weights
    folder: Path | None  # under runs/; only the main process has one
    log: Log


def assemble(
    setting: Setting,
    network: Network,
    snapshot: Snapshot | None,
    stop: StopRequest,
    stack: ExitStack,
) -> Run:
    job, group, pack, folder = setting.job, setting.group, setting.pack, setting.folder
    params, rows, val = job.train, pack.rows("train"), pack.rows("val")
    workers = job.runtime.loader_threads(on_gpu(), job.local_processes)
    feed = build_feed(params, setting.card, network, pack, workers, group, job.runtime.cache_gb)
    make_batch, distillation = feed.make_batch, None
    if teacher := setting.teacher:
        setting.log.say("\n".join([f"Learning from the teacher {teacher.folder}.", *teacher.notes]))
        logits = teacher_logits(teacher, params, pack, workers, group, job.runtime.cache_gb)
        make_batch = with_teacher(make_batch, rows, logits)
        distillation = Distillation(params.distill, pack.space, teacher.taught)
    learnt = _rows_to_learn(setting)
    decayed = with_weight_decay(params, len(learnt))
    state = TrainState(network, decayed, frozen_layers(network.backbone, job.model.freeze))
    if snapshot:
        state.restore(snapshot)
    objective = Objective(
        params.loss,
        pack.space,
        pack.labels[rows],
        feed.aux_names,
        distillation,
        network.rival is not None,
    )
    sampler = Sampler(learnt, params.seed, params.batch_size, params.accum_steps, group.world_size)
    model = compile_model(feed.model) if params.to_static else feed.model
    validator = None
    if len(val):
        validator = Validator(params, pack.space, pack.labels[val], feed.val_logits, group)
    plan = Plan(
        params.epochs,
        sampler.updates_per_epoch,
        objective.names,
        params.optimizer.backbone_lr_scale,
        job.runtime.log_every,
    )
    events = _open_events(setting, snapshot, validator)
    monitor = Monitor(plan, setting.log, events and stack.enter_context(closing(events)))
    meter = Meter(pack.space, objective, group, state.epoch_sums)
    checkpoints, seconds = Checkpoints(folder) if folder else None, job.runtime.checkpoint_seconds
    trace = folder / "trace.json" if folder and job.runtime.profile else None
    return Run(
        params=params,
        state=state,
        loader=Loader(sampler, make_batch, group.rank, feed.workers),
        schedule=Schedule(params),
        stepper=Stepper(state, model, objective, pack.labels, params, group),
        meter=meter,
        validator=validator,
        checkpointer=Checkpointer(
            checkpoints, seconds, setting.inputs, state, meter, monitor, group
        ),
        monitor=monitor,
        should_stop=stop.is_set,
        after_update=stack.enter_context(profiling(trace, setting.log.say)),
    )


def _rows_to_learn(setting: Setting) -> np.ndarray:
    """Without a teacher, an image with no label teaches a head nothing."""
    rows = setting.pack.rows("train")
    labelled = rows[has_label(setting.pack.labels[rows])]
    if setting.teacher or len(labelled) == len(rows):
        return rows
    if len(labelled) < len(rows) / 2:
        setting.log.say(
            f"Only {len(labelled):,} of {len(rows):,} training images have a label. A teacher can "
            "use the others: see `oarlock recipe distill`."
        )
    return labelled if setting.card.standardized and len(labelled) else rows


def _open_events(
    setting: Setting, snapshot: Snapshot | None, validator: Validator | None
) -> Events | None:
    if setting.folder is None:
        return None
    events = Events(setting.folder, snapshot.about["events_bytes"] if snapshot else 0)
    if events.length() == 0:
        params = flatten({section: setting.inputs[section] for section in ("model", "train")})
        shown = [f"val/{key}" for key in validator.selected] if validator else ["train/loss"]
        events.hyperparameters(setting.folder.name, params, shown)
    return events
