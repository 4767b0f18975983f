"""One process's part in a run: gather the parts, fit, and write the results."""

import platform
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import Interrupted, UserError
from ..core.files import value_digest
from ..core.params import flatten
from ..core.splits import SPLITS
from ..core.yaml12 import dump_yaml
from ..cpu_kernels.fast_layers import speed_up
from ..data.loader import Loader
from ..data.sampler import Sampler
from ..distributed.sync_batch_norm import syncs_batch_norm
from ..models.backbones.build import frozen_layers
from ..models.card import Card, read_trained_on
from ..models.network import Network
from ..models.preprocessing import Preprocessing
from ..models.pretrained.find import find_pretrained
from ..models.store import start_network
from ..pack.reader import Pack
from ..runtime.compiling import check_compilable, compile_model
from ..runtime.config import runs_folder
from ..runtime.device import describe_device, on_gpu, out_of_memory_advice, set_repeatable
from ..runtime.identity import machine_kind
from ..runtime.precision import uses_amp
from ..runtime.process_group import ProcessGroup
from ..runtime.profile import profiling
from ..runtime.stopping import StopRequest
from .checkpoint.resume import fingerprint, named_checkpoint, starting_point
from .checkpoint.runs import claim_run, mark_finished, thin_runs
from .checkpoint.store import Checkpoints, Snapshot
from .checkpointer import Checkpointer
from .distillation import Distillation
from .feed import build_feed
from .fit import Run, fit
from .job import Job
from .logs.events import Events
from .logs.monitor import Log, Monitor, Plan
from .meter import Meter
from .objective import Objective
from .optim.schedule import Schedule
from .outputs import write_results
from .probe import add_rival, has_label, is_standardized, with_weight_decay
from .state import TrainState
from .step import Stepper
from .teacher import Teacher, open_teacher, teacher_logits, with_teacher
from .validation import Validator


@dataclass(frozen=True)
class _Setting:
    """What a run is made from."""

    job: Job
    group: ProcessGroup
    pack: Pack
    card: Card
    teacher: Teacher | None
    inputs: dict[str, Any]  # the params, and digests of the data and the starting weights
    folder: Path | None  # under runs/; only the main process has one
    log: Log


def train(job: Job, group: ProcessGroup, stop: StopRequest) -> None:
    """Collective. Paddle is loaded, and its current device is this process's."""
    pack = Pack(job.data)
    _check_data(job, pack)
    taught_by = job.train.distill.teacher
    teacher = open_teacher(Path(taught_by), pack) if taught_by else None
    card, network = start_model(job, pack)
    params = {"model": job.model.model_dump(), "train": job.train.model_dump()}
    inputs = params | {
        "data": pack.digest,
        "weights": value_digest([card.origin, asdict(card.architecture)]),
    }
    if teacher:
        inputs["teacher"] = teacher.digest
    _check_same_inputs(inputs, group)
    with ExitStack() as stack:
        folder, log, snapshot = None, Log(None), None
        if group.is_main:
            named = named_checkpoint(job.train.resume_from)
            folder = stack.enter_context(claim_run(runs_folder(), fingerprint(inputs, named)))
            thin_runs(runs_folder(), job.runtime.keep_runs, spare=named)
            log = _open_log(job, card, pack, folder, params)
            snapshot = starting_point(folder, named, inputs, log.say)
        setting = _Setting(job, group, pack, card, teacher, inputs, folder, log)
        try:
            run = _assemble(setting, network, _shared(snapshot, group), stop, stack)
            with stop.deferred():
                fit(run)
        except MemoryError:
            advice = out_of_memory_advice(job.train.batch_size, job.train.accum_steps)
            raise UserError(advice) from None
        except UserError as error:
            log.write(str(error) if isinstance(error, Interrupted) else f"Error: {error}")
            raise
        if folder:
            log.say(write_results(job, card, run.state, params, _trained_on(setting)))
            mark_finished(folder)
            Checkpoints(folder).keep(1)
            thin_runs(runs_folder(), job.runtime.keep_runs, spare=named)


def start_model(job: Job, pack: Pack) -> tuple[Card, Network]:
    """The network as training begins, set up for the current device."""
    params = job.train
    set_repeatable(params.deterministic)
    if params.to_static:
        check_compilable(params.amp, syncs_batch_norm(params.sync_batch_norm, params.processes))
    pretrained, model = find_pretrained(job.model), job.model
    height, width = model.image_size
    preprocessing = Preprocessing(height, width, model.center_crop, letterbox=model.letterbox)
    card = Card(
        pretrained.architecture,
        pack.space,
        preprocessing,
        pack.settings,
        pretrained.origin,
        model.freeze is True,
        features="last" if model.features == "last" else "layers",
        standardized=is_standardized(model, params),
    )
    network = start_network(card, pretrained, params.seed)
    if model.features == "auto" and len(pack.rows("val")):
        add_rival(network)
    network.fast_paths, network.cpu_dtype = params.fast_paths, params.cpu_dtype
    if params.amp.channels_last and uses_amp(params.amp):
        network.prefer_channels_last(params.deterministic)
    if not params.to_static:
        speed_up(network, fixed=card.frozen)
    return card, network


def _trained_on(setting: _Setting) -> np.ndarray:
    """Digests of the images that the model learnt from: itself, or through an earlier model."""
    pack, model = setting.pack, setting.job.model
    seen = [
        pack.image_digests[pack.rows("train")],
        setting.teacher.trained_on if setting.teacher else None,
        read_trained_on(Path(str(model.pretrained))) if model.local_weights else None,
    ]
    return np.concatenate([digests for digests in seen if digests is not None])


def _check_data(job: Job, pack: Pack) -> None:
    if not len(pack.rows("train")):
        raise UserError("The train split is empty. Check data.split.")
    needs_val = {
        "train.early_stopping": job.train.early_stopping is not None,
        "train.schedule.type: plateau": job.train.schedule.type == "plateau",
    }
    for key, used in needs_val.items():
        if used and not len(pack.rows("val")):
            raise UserError(f"{key} needs a val split, and it is empty. Raise data.split.val.")


def _check_same_inputs(inputs: dict[str, Any], group: ProcessGroup) -> None:
    """Each machine has its own copy of the project, and the copies must agree."""
    if group.world_size > 1:
        own = fingerprint(inputs, None).encode()
        if group.all_reduce_array(np.array([group.broadcast(own) != own], np.int64))[0]:
            raise UserError(
                "The machines differ in params, data, code or starting weights. Check out the "
                "same commit on each, and run `dvc repro prepare` there."
            )


def _open_log(job: Job, card: Card, pack: Pack, folder: Path, params: dict[str, Any]) -> Log:
    log = Log(folder / "train.log")
    log.write(dump_yaml(params | {"runtime": job.runtime.model_dump()}).rstrip())
    versions = {"Python": platform.python_version(), "NumPy": np.__version__} | machine_kind()
    log.write(", ".join(f"{name} {value}" for name, value in versions.items()))
    sizes = ", ".join(f"{len(pack.rows(split)):,} {split}" for split in SPLITS)
    log.say(
        f"Training {card.architecture.type} on {describe_device(numbered=True)}, "
        f"processes {job.train.processes}, threads {job.threads}.\n"
        f"Images: {sizes}. Log: {folder / 'train.log'}"
    )
    if job.train.amp.level != "O0" and not uses_amp(job.train.amp):
        log.say(f"train.amp.level is {job.train.amp.level}, but a CPU follows train.cpu_dtype.")
    if job.train.sync_batch_norm and job.train.processes > 1 and not on_gpu():
        log.say("train.sync_batch_norm needs GPUs. Here each process normalises its own images.")
    return log


def _shared(snapshot: Snapshot | None, group: ProcessGroup) -> Snapshot | None:
    """The main process's snapshot. Other machines need not see its disk."""
    if group.world_size == 1:
        return snapshot
    data = group.broadcast(snapshot.to_bytes() if snapshot else b"")
    return Snapshot.from_bytes(data) if data else None


def _assemble(
    setting: _Setting,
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


def _rows_to_learn(setting: _Setting) -> np.ndarray:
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
    setting: _Setting, snapshot: Snapshot | None, validator: Validator | None
) -> Events | None:
    if setting.folder is None:
        return None
    events = Events(setting.folder, snapshot.about["events_bytes"] if snapshot else 0)
    if events.length() == 0:
        params = flatten({section: setting.inputs[section] for section in ("model", "train")})
        shown = [f"val/{key}" for key in validator.selected] if validator else ["train/loss"]
        events.hyperparameters(setting.folder.name, params, shown)
    return events
