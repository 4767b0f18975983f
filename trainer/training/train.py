"""One process's part in a run, from opening its folder to saving the model."""

import json
import platform
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from ..core import paths
from ..core.errors import Interrupted, UserError
from ..core.files import write_csv, write_json
from ..core.labels import SPLITS
from ..core.yaml12 import dump_yaml
from ..models.store import save_model
from ..runtime.device import describe_device, on_gpu, out_of_memory_advice
from ..runtime.identity import machine_kind
from ..runtime.precision import uses_amp
from ..runtime.process_group import ProcessGroup
from ..runtime.stopping import StopRequest
from .checkpoints import Snapshot, fingerprint, named_checkpoint, run_folder, starting_point
from .fit import Run, fit
from .job import Job
from .monitor import Log
from .probe import keep_one_head, outputs_by_head
from .setup import Setup


def train(job: Job, group: ProcessGroup, stop: StopRequest) -> float:
    """Collective. Paddle's current device is this process's. Gives what `fit` gives."""
    setup = Setup(job)
    _check_same_inputs(setup.inputs, group)
    with ExitStack() as stack:
        folder, log, snapshot = None, Log(None), None
        if group.is_main:
            named = named_checkpoint(job.train.resume_from)
            folder = stack.enter_context(run_folder(setup.inputs, named, job.runtime.keep_runs))
            log = _open_log(setup, folder)
            snapshot = starting_point(folder, named, setup.inputs, log.say)
        try:
            run = Run(setup, group, folder, log, _broadcast(snapshot, group), stop, stack)
            del snapshot  # several times the weights' size
            with stop.deferred():
                epoch_seconds = fit(run)
        except MemoryError:
            advice = out_of_memory_advice(job.train.batch_size, job.train.accum_steps)
            raise UserError(advice) from None
        except UserError as error:
            log.write(str(error) if isinstance(error, Interrupted) else f"Error: {error}")
            raise
        if group.is_main:
            log.say(_save(setup, run))
    return epoch_seconds


def _check_same_inputs(inputs: dict[str, Any], group: ProcessGroup) -> None:
    """Each machine has its own copy of the project, and the copies must agree."""
    if group.world_size > 1:
        own = fingerprint(inputs, None).encode()
        if group.all_reduce_array(np.array([group.broadcast(own) != own], np.int64))[0]:
            raise UserError(
                "The machines differ in params, data, code or starting weights. Check out the "
                "same commit on each, and run `dvc repro prepare` there."
            )


def _open_log(setup: Setup, folder: Path) -> Log:
    job, params, log = setup.job, setup.job.train, Log(folder / "train.log")
    log.write(dump_yaml(setup.params | {"runtime": job.runtime.model_dump()}).rstrip())
    versions = {"Python": platform.python_version(), "NumPy": np.__version__} | machine_kind()
    log.write(", ".join(f"{name} {value}" for name, value in versions.items()))
    sizes = ", ".join(f"{len(setup.pack.rows(split)):,} {split}" for split in SPLITS)
    log.say(
        f"Training {setup.config.architecture.type} on {describe_device(numbered=True)}, "
        f"processes {params.processes}, threads {job.threads}.\n"
        f"Images: {sizes}. Log: {folder / 'train.log'}"
    )
    if reason := setup.flip_reason:
        log.say(f"train.augment.flip: auto chose {params.augment.flip:g}, as {reason}.")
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
    about, tensors = snapshot or ({}, {})
    about, kinds = json.loads(group.broadcast(json.dumps([about, list(tensors)]).encode()))
    tensors = {kind: load(group.broadcast(save(tensors.get(kind, {})))) for kind in kinds}
    return Snapshot(about, tensors) if about else None


def _save(setup: Setup, run: Run) -> str:
    """Write the best weights, or with no val split the last, and the metrics. Gives a summary."""
    job, progress = setup.job, run.state.progress
    best = progress.best or {"epoch": progress.epoch, "weights": "raw"}
    stronger = outputs_by_head(run.space, best.get("stronger", {}))
    weights = keep_one_head(run.state.chosen_weights(), best.get("features"), stronger, run.shift)
    save_model(job.out, setup.config, weights, setup.params, setup.trained_on)
    metrics = {
        "epochs": progress.epoch,
        "updates": progress.update,
        "skipped_updates": progress.skipped,
        "best_epoch": best["epoch"],
        "weights": best["weights"],
        "train_loss": progress.history[-1]["train_loss"],
    }
    metrics |= {"flip": job.train.augment.flip} if setup.flip_reason else {}
    metrics |= {key: best[key] for key in ("features", "val") if key in best}
    write_json(job.metrics / paths.TRAIN_METRICS.name, metrics)
    # dvc.yaml plots val_loss and val_score, so those columns stand even where they are blank.
    keys = [key for row in progress.history for key in row]
    columns = list(dict.fromkeys([*keys, "val_score", "val_loss"]))
    write_csv(job.metrics.joinpath(*paths.HISTORY.parts[1:]), columns, progress.history)
    why = "the best on val" if progress.best else "the last, as there is no val split"
    features = f" They read the features `{best['features']}`." if "features" in best else ""
    chosen = f"the {best['weights']} weights of epoch {best['epoch']}"
    return f"Saved {chosen}, {why}, in {job.out}.{features}"
