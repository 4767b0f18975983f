"""One process's part in a run: gather the parts, fit, and write the results."""

import platform
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainer.core.errors import Interrupted, UserError
from trainer.core.files import value_digest
from trainer.core.pack_format import SPLITS
from trainer.core.params import flatten
from trainer.core.yaml12 import dump_yaml
from trainer.data.loader import Loader
from trainer.data.order import Order
from trainer.data.pack import Pack
from trainer.data.view import View
from trainer.models.backbones import frozen_layers
from trainer.models.card import Card
from trainer.models.network import Network
from trainer.models.pretrained import find_start
from trainer.models.store import start_network
from trainer.runtime.compiling import check_compilable, compile_model
from trainer.runtime.config import runs_folder
from trainer.runtime.device import describe_device, on_gpu, out_of_memory_advice, set_repeatable
from trainer.runtime.fast_layers import speed_up
from trainer.runtime.identity import machine_kind
from trainer.runtime.precision import uses_amp
from trainer.runtime.profile import profiling
from trainer.runtime.stopping import StopRequest
from trainer.runtime.sync_batch_norm import syncs_batch_norm
from trainer.runtime.team import Team
from trainer.training.checkpoint import Checkpoints, Snapshot
from trainer.training.events import Events
from trainer.training.feed import build_feed
from trainer.training.fit import Run, fit
from trainer.training.job import Job
from trainer.training.keeper import Keeper
from trainer.training.monitor import Log, Monitor, Plan
from trainer.training.objective import Objective
from trainer.training.results import write_results
from trainer.training.resume import fingerprint, named_checkpoint, starting_point
from trainer.training.runs import claim_run, mark_finished, thin_runs
from trainer.training.schedule import Schedule
from trainer.training.state import TrainState
from trainer.training.step import Stepper
from trainer.training.tally import Tally
from trainer.training.validation import Validator


@dataclass(frozen=True)
class _Setting:
    """What a run is made from."""

    job: Job
    team: Team
    pack: Pack
    card: Card
    inputs: dict[str, Any]  # the params, and digests of the data and the starting weights
    folder: Path | None  # under runs/; only the leader has one
    log: Log


def train(job: Job, team: Team, stop: StopRequest) -> None:
    """Collective. Paddle is loaded, and its current device is this process's."""
    pack = Pack(job.data)
    _check_data(job, pack)
    card, network = start_model(job, pack)
    params = {"model": job.model.model_dump(), "train": job.train.model_dump()}
    inputs = params | {
        "data": pack.digest,
        "weights": value_digest([card.origin, asdict(card.architecture)]),
    }
    _check_same_inputs(inputs, team)
    with ExitStack() as stack:
        folder, log, snapshot = None, Log(None), None
        if team.leads:
            named = named_checkpoint(job.train.resume_from)
            folder = stack.enter_context(claim_run(runs_folder(), fingerprint(inputs, named)))
            thin_runs(runs_folder(), job.runtime.keep_runs, spare=named)
            log = _open_log(job, card, pack, folder, params)
            snapshot = starting_point(folder, named, inputs, log.say)
        setting = _Setting(job, team, pack, card, inputs, folder, log)
        try:
            run = _assemble(setting, network, _shared(snapshot, team), stop, stack)
            with stop.deferred():
                fit(run)
        except MemoryError:
            advice = out_of_memory_advice(job.train.batch_size, job.train.accum_steps)
            raise UserError(advice) from None
        except UserError as error:
            log.write(str(error) if isinstance(error, Interrupted) else f"Error: {error}")
            raise
        if folder:
            log.say(write_results(job, card, run.state, params))
            mark_finished(folder)
            Checkpoints(folder).keep(1)
            thin_runs(runs_folder(), job.runtime.keep_runs, spare=named)


def start_model(job: Job, pack: Pack) -> tuple[Card, Network]:
    """The network as training begins, set up for the current device."""
    params = job.train
    set_repeatable(params.deterministic)
    if params.to_static:
        check_compilable(params.amp, syncs_batch_norm(params.sync_batch_norm, params.processes))
    start, model = find_start(job.model), job.model
    view = View(model.image_size[0], model.image_size[1], model.center_crop)
    card = Card(
        start.architecture, pack.space, view, pack.settings, start.origin, model.freeze is True
    )
    network = start_network(card, start, params.seed)
    if params.amp.channels_last and uses_amp(params.amp):
        network.prefer_channels_last(params.deterministic)
    if not params.to_static:
        speed_up(network)
    return card, network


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


def _check_same_inputs(inputs: dict[str, Any], team: Team) -> None:
    """Each machine has its own copy of the project, and the copies must agree."""
    if team.size > 1:
        own = fingerprint(inputs, None).encode()
        if team.add_arrays(np.array([team.share(own) != own], np.int64))[0]:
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
        log.say(f"train.amp.level is {job.train.amp.level}, but a CPU trains in float32.")
    if job.train.sync_batch_norm and job.train.processes > 1 and not on_gpu():
        log.say("train.sync_batch_norm needs GPUs. Here each process normalises its own images.")
    return log


def _shared(snapshot: Snapshot | None, team: Team) -> Snapshot | None:
    """The leader's snapshot. Other machines need not see its disk."""
    if team.size == 1:
        return snapshot
    data = team.share(snapshot.to_bytes() if snapshot else b"")
    return Snapshot.from_bytes(data) if data else None


def _assemble(
    setting: _Setting,
    network: Network,
    snapshot: Snapshot | None,
    stop: StopRequest,
    stack: ExitStack,
) -> Run:
    job, team, pack, folder = setting.job, setting.team, setting.pack, setting.folder
    params, rows, val = job.train, pack.rows("train"), pack.rows("val")
    workers = job.runtime.loader_threads(on_gpu(), job.local_processes)
    feed = build_feed(params, setting.card, network, pack, workers, team)
    state = TrainState(network, params, frozen_layers(network, job.model.freeze))
    if snapshot:
        state.restore(snapshot)
    objective = Objective(params.loss, pack.space, pack.labels[rows], feed.aux_names)
    order = Order(rows, params.seed, params.batch_size, params.accum_steps, team.size)
    model = compile_model(feed.model) if params.to_static else feed.model
    validator = None
    if len(val):
        validator = Validator(params, pack.space, pack.labels[val], feed.val_logits, team)
    plan = Plan(
        params.epochs,
        order.updates_per_epoch,
        objective.names,
        params.optimizer.backbone_lr_scale,
        job.runtime.log_every,
    )
    events = _open_events(setting, snapshot, validator)
    monitor = Monitor(plan, setting.log, events and stack.enter_context(closing(events)))
    tally = Tally(pack.space, objective, team)
    checkpoints, seconds = Checkpoints(folder) if folder else None, job.runtime.checkpoint_seconds
    trace = folder / "trace.json" if folder and job.runtime.profile else None
    return Run(
        params=params,
        state=state,
        loader=Loader(order, feed.make_batch, team.rank, feed.workers),
        schedule=Schedule(params),
        stepper=Stepper(state, model, objective, pack.labels, params, team),
        tally=tally,
        validator=validator,
        keeper=Keeper(checkpoints, seconds, setting.inputs, state, tally, monitor, team),
        monitor=monitor,
        should_stop=stop.is_set,
        after_update=stack.enter_context(profiling(trace, setting.log.say)),
    )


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
