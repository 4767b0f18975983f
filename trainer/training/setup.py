"""What a run starts from: its data, network and teacher, checked before anything is written."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import value_digest
from ..data.pack import Pack
from ..models.model_folder import WEIGHTS_FILE, ModelConfig, read_trained_on
from ..models.network import Network
from ..models.pretrained_weights import find_pretrained
from ..models.store import start_network
from ..runtime.cpu_kernels.fast_layers import speed_up
from ..runtime.device import set_repeatable
from ..runtime.precision import check_compilable, uses_amp
from ..runtime.sync_batch_norm import syncs_batch_norm
from .distillation import open_teacher
from .job import Job
from .mirroring import choose_flip
from .probe import add_second_head


class Setup:
    """Its `job` has a number in place of `flip: auto`, and `flip_reason` says why that one."""

    def __init__(self, job: Job) -> None:
        pack, reason = Pack(job.data, job.splits), ""
        _check_splits(job, pack)
        if job.train.augment.flip == "auto":
            frozen = job.model.freeze is True  # a flip would cost it its cached features
            flip, reason = (0.0, "the backbone is frozen") if frozen else choose_flip(pack)
            augment = job.train.augment.model_copy(update={"flip": flip})
            job = replace(job, train=job.train.model_copy(update={"augment": augment}))
        teacher = open_teacher(Path(name), pack) if (name := job.train.distill.teacher) else None
        self.job, self.pack, self.teacher, self.flip_reason = job, pack, teacher, reason
        self.trained_on = _trained_on(job, pack)
        self.config, self.network = start_model(job, pack)
        chosen = {"interpolation": self.config.preprocessing.interpolation}
        self.params = {"model": job.model.model_dump() | chosen, "train": job.train.model_dump()}
        weights = value_digest([self.config.origin, asdict(self.config.architecture)])
        digests = {"data": pack.digest, "weights": weights}
        self.inputs = self.params | digests | ({"teacher": teacher.digest} if teacher else {})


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


def _trained_on(job: Job, pack: Pack) -> np.ndarray:
    """Digests of the images that the model learns from, itself or through an earlier model.

    What such a model learnt of a val or test image would reach this one, and flatter its scores.
    """
    seen = [pack.image_digests[pack.rows("train")]]
    held_out = np.union1d(pack.rows("val"), pack.rows("test"))
    held_out = held_out[~np.isin(pack.image_digests[held_out], seen[0])]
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
    config = ModelConfig(
        pretrained.architecture,
        pack.space,
        pretrained.preprocessing,
        pack.settings,
        pretrained.origin,
        frozen,
        features="layers" if model.features == "auto" else model.features,
        standardized=frozen and (model.features != "last" or params.optimizer.decays_by_count),
    )
    network = start_network(config, pretrained, params.seed)
    if model.features == "auto" and len(pack.rows("val")):
        add_second_head(network)
    network.fast_paths, network.cpu_dtype = params.fast_paths, params.cpu_dtype
    if params.amp.channels_last and uses_amp(params.amp):
        network.prefer_channels_last(params.deterministic)
    if not params.to_static:
        speed_up(network, fixed=frozen)
    return config, network
