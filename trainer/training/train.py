"""One process's part in a run: gather the parts, fit, and write the results."""

import platform
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import Interrupted, UserError
from ..core.files import value_digest
from ..core.splits import SPLITS
from ..core.yaml12 import dump_yaml
from ..models.card import WEIGHTS_FILE, Card, read_trained_on
from ..pack.reader import Pack
from ..runtime.config import runs_folder
from ..runtime.device import describe_device, on_gpu, out_of_memory_advice
from ..runtime.identity import machine_kind
from ..runtime.precision import uses_amp
from ..runtime.process_group import ProcessGroup
from ..runtime.stopping import StopRequest
from .assemble import Setting, assemble
from .checkpoint.resume import fingerprint, named_checkpoint, starting_point
from .checkpoint.runs import claim_run, mark_finished, thin_runs
from .checkpoint.store import Checkpoints, Snapshot
from .fit import fit
from .job import Job
from .logs.monitor import Log
from .mirroring import choose_flip
from .outputs import write_results
from .start import start_model
from .teacher import open_teacher


def train(job: Job, group: ProcessGroup, stop: StopRequest) -> None:
    """Collective. Paddle is loaded, and its current device is this process's."""
    pack = Pack(job.data)
    _check_data(job, pack)
    why_flip = None
    if job.train.augment.flip == "auto":
        flip, why_flip = (
            (0.0, "the backbone is frozen") if job.model.freeze is True else choose_flip(pack)
        )
        augment = job.train.augment.model_copy(update={"flip": flip})
        job = replace(job, train=job.train.model_copy(update={"augment": augment}))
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
            if why_flip:
                log.say(f"train.augment.flip: auto chose {job.train.augment.flip:g}: {why_flip}.")
            snapshot = starting_point(folder, named, inputs, log.say)
        setting = Setting(job, group, pack, card, teacher, inputs, folder, log)
        try:
            run = assemble(setting, network, _shared(snapshot, group), stop, stack)
            del snapshot  # several times the weights' size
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


def _trained_on(setting: Setting) -> np.ndarray:
    """Digests of the images that the model learnt from: itself, or through an earlier model."""
    pack, model = setting.pack, setting.job.model
    earlier = Path(model.pretrained or "")
    if earlier.name == WEIGHTS_FILE:
        earlier = earlier.parent
    seen = [
        pack.image_digests[pack.rows("train")],
        setting.teacher.trained_on if setting.teacher else None,
        read_trained_on(earlier) if model.local_weights else None,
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
        level, dtype = job.train.amp.level, job.train.cpu_dtype
        log.say(f"train.amp.level is {level}, but a CPU trains in {dtype} (train.cpu_dtype).")
    if job.train.sync_batch_norm and job.train.processes > 1 and not on_gpu():
        log.say("train.sync_batch_norm needs GPUs. Here each process normalises its own images.")
    return log


def _shared(snapshot: Snapshot | None, group: ProcessGroup) -> Snapshot | None:
    """The main process's snapshot. Other machines need not see its disk."""
    if group.world_size == 1:
        return snapshot
    data = group.broadcast(snapshot.to_bytes() if snapshot else b"")
    return Snapshot.from_bytes(data) if data else None
