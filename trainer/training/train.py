"""One process's part in a run: check the inputs, put the parts together, fit, and save."""

import platform
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import paths
from ..core.errors import Interrupted, UserError, listed
from ..core.files import value_digest, write_csv, write_json
from ..core.labels import SPLITS, UNKNOWN
from ..core.params import flatten
from ..core.yaml12 import dump_yaml
from ..data.loader import Loader, Sampler
from ..data.pack.reader import Pack
from ..models.backbones.build import frozen_layers
from ..models.model_folder import WEIGHTS_FILE, ModelConfig, read_trained_on
from ..models.network import Network
from ..models.preprocessing import Preprocessing
from ..models.pretrained_weights import find_pretrained
from ..models.store import save_model, start_network
from ..runtime.cpu_kernels.fast_layers import speed_up
from ..runtime.device import describe_device, on_gpu, out_of_memory_advice, set_repeatable
from ..runtime.distributed.sync_batch_norm import syncs_batch_norm
from ..runtime.identity import machine_kind
from ..runtime.precision import check_compilable, compile_model, uses_amp
from ..runtime.process_group import ProcessGroup
from ..runtime.profile import profiling
from ..runtime.stopping import StopRequest
from .checkpoints import Checkpoints, Snapshot
from .data_source import open_data_source
from .distillation import Distillation, Teacher, open_teacher, with_teacher
from .fit import Run, fit
from .job import Job
from .mirroring import choose_flip
from .monitor import Events, Log, Meter, Monitor
from .objective import Objective
from .optimizer import Schedule
from .probe import add_second_head, keep_one_head, with_weight_decay
from .runs import fingerprint, named_checkpoint, run_folder, starting_point
from .state import TrainState
from .step import Stepper
from .validation import Validator


@dataclass(frozen=True)
class _Setup:
    """What a run is made from."""

    job: Job
    group: ProcessGroup
    pack: Pack
    card: ModelConfig
    network: Network
    teacher: Teacher | None

    @property
    def params(self) -> dict[str, Any]:
        return {"model": self.job.model.model_dump(), "train": self.job.train.model_dump()}

    @property
    def inputs(self) -> dict[str, Any]:
        """The params, and digests of the data, the starting weights and the teacher."""
        weights = value_digest([self.card.origin, asdict(self.card.architecture)])
        teacher = {"teacher": self.teacher.digest} if self.teacher else {}
        return self.params | {"data": self.pack.digest, "weights": weights} | teacher


def train(job: Job, group: ProcessGroup, stop: StopRequest) -> None:
    """Collective. Paddle is loaded, and its current device is this process's."""
    pack = Pack(job.data)
    _check_splits(job, pack)
    job, flip_reason = _with_flip(job, pack)
    teacher = open_teacher(Path(name), pack) if (name := job.train.distill.teacher) else None
    trained_on = _trained_on(job, pack)
    setup = _Setup(job, group, pack, *start_model(job, pack), teacher)
    _check_same_inputs(setup.inputs, group)
    with ExitStack() as stack:
        folder, log, snapshot = None, Log(None), None
        if group.is_main:
            named = named_checkpoint(job.train.resume_from)
            folder = stack.enter_context(run_folder(setup.inputs, named, job.runtime.keep_runs))
            log = _open_log(setup, folder, flip_reason)
            snapshot = starting_point(folder, named, setup.inputs, log.say)
        try:
            run = _assemble(setup, folder, log, _broadcast(snapshot, group), stop, stack)
            del snapshot  # several times the weights' size
            with stop.deferred():
                fit(run)
        except MemoryError:
            advice = out_of_memory_advice(job.train.batch_size, job.train.accum_steps)
            raise UserError(advice) from None
        except UserError as error:
            log.write(str(error) if isinstance(error, Interrupted) else f"Error: {error}")
            raise
        if group.is_main:
            log.say(_save(setup, run.state, trained_on, records_flip=flip_reason is not None))


def _check_splits(job: Job, pack: Pack) -> None:
    if not len(pack.rows("train")):
        raise UserError("The train split is empty. Check data.split.")
    needs_val = {
        "train.early_stopping": job.train.early_stopping is not None,
        "train.schedule.type: plateau": job.train.schedule.type == "plateau",
    }
    for key, used in needs_val.items():
        if used and not len(pack.rows("val")):
            raise UserError(f"{key} needs a val split, and it is empty. Raise data.split.val.")


def _with_flip(job: Job, pack: Pack) -> tuple[Job, str | None]:
    """The job with a number in place of `flip: auto`, and the reason for that number."""
    if job.train.augment.flip != "auto":
        return job, None
    # A flip would cost a frozen backbone its cached features.
    flip, why = (0.0, "the backbone is frozen") if job.model.freeze is True else choose_flip(pack)
    augment = job.train.augment.model_copy(update={"flip": flip})
    return replace(job, train=job.train.model_copy(update={"augment": augment})), why


def _trained_on(job: Job, pack: Pack) -> np.ndarray:
    """Digests of the images that the model learns from, itself or through an earlier model.

    What such a model learnt of a val or test image would reach this one, and flatter its scores.
    """
    seen = [pack.image_digests[pack.rows("train")]]
    held_out = np.flatnonzero(~np.isin(pack.image_digests, seen[0]))
    start = job.model.pretrained if job.model.local_weights else None
    earlier = {"train.distill.teacher": job.train.distill.teacher, "model.pretrained": start}
    for key, name in earlier.items():
        if not name or (digests := read_trained_on(Path(name.removesuffix(WEIGHTS_FILE)))) is None:
            continue
        if len(leaked := held_out[np.isin(pack.image_digests[held_out], digests)]):
            raise UserError(
                f"{name} trained on {len(leaked):,} of the val and test images: "
                f"{listed(pack.names[row] for row in leaked)}. Their scores would be too high.",
                key=key,
                hint="Train it on this split, or put back the one that it had; `oarlock pin` keeps "
                "a split from moving.",
            )
        seen.append(digests)
    return np.concatenate(seen)


def start_model(job: Job, pack: Pack) -> tuple[ModelConfig, Network]:
    """The network as training begins, set up for the current device."""
    params, model = job.train, job.model
    set_repeatable(params.deterministic)
    if params.to_static:
        check_compilable(params.amp, syncs_batch_norm(params.sync_batch_norm, params.processes))
    pretrained, frozen = find_pretrained(model), model.freeze is True
    height, width = model.image_size
    card = ModelConfig(
        pretrained.architecture,
        pack.space,
        Preprocessing(height, width, model.center_crop, letterbox=model.letterbox),
        pack.settings,
        pretrained.origin,
        frozen,
        features="last" if model.features == "last" else "layers",
        standardized=frozen and (model.features != "last" or params.optimizer.decays_by_count),
    )
    network = start_network(card, pretrained, params.seed)
    if model.features == "auto" and len(pack.rows("val")):
        add_second_head(network)
    network.fast_paths, network.cpu_dtype = params.fast_paths, params.cpu_dtype
    if params.amp.channels_last and uses_amp(params.amp):
        network.prefer_channels_last(params.deterministic)
    if not params.to_static:
        speed_up(network, fixed=frozen)
    return card, network


def _check_same_inputs(inputs: dict[str, Any], group: ProcessGroup) -> None:
    """Each machine has its own copy of the project, and the copies must agree."""
    if group.world_size > 1:
        own = fingerprint(inputs, None).encode()
        if group.all_reduce_array(np.array([group.broadcast(own) != own], np.int64))[0]:
            raise UserError(
                "The machines differ in params, data, code or starting weights. Check out the "
                "same commit on each, and run `dvc repro prepare` there."
            )


def _open_log(setup: _Setup, folder: Path, flip_reason: str | None) -> Log:
    job, params, log = setup.job, setup.job.train, Log(folder / "train.log")
    log.write(dump_yaml(setup.params | {"runtime": job.runtime.model_dump()}).rstrip())
    versions = {"Python": platform.python_version(), "NumPy": np.__version__} | machine_kind()
    log.write(", ".join(f"{name} {value}" for name, value in versions.items()))
    sizes = ", ".join(f"{len(setup.pack.rows(split)):,} {split}" for split in SPLITS)
    log.say(
        f"Training {setup.card.architecture.type} on {describe_device(numbered=True)}, "
        f"processes {params.processes}, threads {job.threads}.\n"
        f"Images: {sizes}. Log: {folder / 'train.log'}"
    )
    if flip_reason:
        log.say(f"train.augment.flip: auto chose {params.augment.flip:g}, as {flip_reason}.")
    if params.amp.level != "O0" and not uses_amp(params.amp):
        level, dtype = params.amp.level, params.cpu_dtype
        log.say(f"train.amp.level is {level}, but a CPU trains in {dtype} (train.cpu_dtype).")
    if params.sync_batch_norm and params.processes > 1 and not on_gpu():
        log.say("train.sync_batch_norm needs GPUs. Here each process normalises its own images.")
    return log


def _broadcast(snapshot: Snapshot | None, group: ProcessGroup) -> Snapshot | None:
    """The main process's snapshot. Other machines need not see its disk."""
    if group.world_size == 1:
        return snapshot
    data = group.broadcast(snapshot.to_bytes() if snapshot else b"")
    return Snapshot.from_bytes(data) if data else None


def _assemble(
    setup: _Setup,
    folder: Path | None,
    log: Log,
    snapshot: Snapshot | None,
    stop: StopRequest,
    stack: ExitStack,
) -> Run:
    job, group, pack, network = setup.job, setup.group, setup.pack, setup.network
    params, space, val = job.train, pack.space, pack.rows("val")
    source = open_data_source(job, setup.card, network, pack, group)
    make_batch, distillation = source.make_batch, None
    if teacher := setup.teacher:
        log.say("\n".join([f"Learning from the teacher {teacher.folder}.", *teacher.notes]))
        make_batch = with_teacher(make_batch, teacher, job, pack, group)
        distillation = Distillation(params.distill, space, teacher.taught)
    rows, frozen = _rows_to_learn(setup, log), frozen_layers(network.backbone, job.model.freeze)
    state = TrainState(network, with_weight_decay(params, len(rows)), frozen)
    if snapshot:
        state.restore(snapshot)
    labels, heads = pack.labels[pack.rows("train")], list(source.val_logits)
    objective = Objective(params.loss, space, labels, network.aux_names, distillation, heads)
    sampler = Sampler(rows, params.seed, params.batch_size, params.accum_steps, group.world_size)
    model = compile_model(source.model) if params.to_static else source.model
    validator = Validator(params, space, pack.labels[val], group) if len(val) else None
    events = None
    if folder:
        kept_bytes = snapshot.about["events_bytes"] if snapshot else 0
        events = stack.enter_context(closing(Events(folder, kept_bytes)))
        if events.length() == 0:
            shown = [f"val/{key}" for key in validator.selected] if validator else ["train/loss"]
            events.hyperparameters(folder.name, flatten(setup.params), shown)
    trace = folder / "trace.json" if folder and job.runtime.profile else None
    return Run(
        job=job,
        group=group,
        inputs=setup.inputs,
        state=state,
        loader=Loader(sampler, make_batch, group.rank, source.workers),
        schedule=Schedule(params),
        stepper=Stepper(state, model, objective, pack.labels, params, group),
        meter=Meter(space, objective, group, state.epoch_sums),
        validator=validator,
        val_logits=source.val_logits,
        checkpoints=Checkpoints(folder) if folder else None,
        monitor=Monitor(job, sampler.updates_per_epoch, objective.names, log, events),
        should_stop=stop.is_set,
        after_update=stack.enter_context(profiling(trace, log.say)),
    )


def _rows_to_learn(setup: _Setup, log: Log) -> np.ndarray:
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
    return labelled if setup.card.standardized and len(labelled) else rows


def _save(setup: _Setup, state: TrainState, trained_on: np.ndarray, records_flip: bool) -> str:
    """Write the best weights, or with no val split the last, and the metrics. Gives a summary."""
    job, progress = setup.job, state.progress
    best = progress.best or {"epoch": progress.epoch, "weights": "raw"}
    weights = keep_one_head(state.chosen_weights(), best.get("features"))
    save_model(job.out, setup.card, weights, setup.params, trained_on)
    metrics = {
        "epochs": progress.epoch,
        "updates": progress.update,
        "skipped_updates": progress.skipped,
        "best_epoch": best["epoch"],
        "weights": best["weights"],
        "train_loss": progress.history[-1]["train_loss"],
    }
    metrics |= {"flip": job.train.augment.flip} if records_flip else {}
    metrics |= {key: best[key] for key in ("features", "val") if key in best}
    write_json(job.metrics / paths.TRAIN_METRICS.name, metrics)
    # dvc.yaml plots val_loss and val_score, so those columns stand even where they are blank.
    keys = [key for row in progress.history for key in row]
    columns = list(dict.fromkeys([*keys, "val_score", "val_loss"]))
    write_csv(job.metrics.joinpath(*paths.HISTORY.parts[1:]), columns, progress.history)
    why = "the best on val" if progress.best else "the last, as there is no val split"
    summary = f"Saved the {best['weights']} weights of epoch {best['epoch']}, {why}, in {job.out}."
    return summary + (
        f" They read the features `{best['features']}`." if "features" in best else ""
    )
