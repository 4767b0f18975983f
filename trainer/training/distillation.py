"""Knowledge distillation (Hinton et al. 2015): the teacher, its answers, and the loss term."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import paddle
from paddle.nn import functional as F

from ..core.errors import UserError, listed
from ..core.files import file_digest, value_digest
from ..core.labels import LabelSpace
from ..data.loader import Batch, MakeBatch
from ..data.pack import Pack
from ..inference.load import load_model
from ..inference.loop import chunks, infer
from ..metrics.arrays import joined, require_memory
from ..metrics.eval_prediction import to_probabilities
from ..models.model_folder import MODEL_FILE, WEIGHTS_FILE, read_model_config, read_trained_on
from ..runtime.device import upload
from ..runtime.process_group import ProcessGroup
from .config import DistillParams
from .job import Job
from .losses import log_softmax

_KEY = "train.distill.teacher"
_ROWS_AT_ONCE = 256
_TINY = 1e-30


@dataclass(frozen=True)
class Teacher:
    folder: Path
    digest: str
    taught: list[int]  # the columns of the student's label matrix that it can teach
    sources: np.ndarray  # [student's outputs]: the teacher's output of each, or 0 if it has none
    divisors: np.ndarray  # [student's outputs]: the temperature that its release was given
    notes: list[str]


def open_teacher(folder: Path, pack: Pack) -> Teacher:
    """Refuses one that does not know the student's labels."""
    if not (folder / MODEL_FILE).is_file() or not (folder / WEIGHTS_FILE).is_file():
        raise UserError(
            f"{_KEY}: {folder} is not a model folder. Copy an artifacts/release there, as "
            "`oarlock recipe distill` does; or fetch it with `dvc pull`."
        )
    config = read_model_config(folder)
    temperatures = (config.decisions or {}).get("temperature", {})
    theirs, taught, untaught = _outputs_by_name(config.space), [], []
    sources, divisors = np.zeros(pack.space.width, np.int64), np.ones(pack.space.width, np.float32)
    for name, (column, term, outputs) in _outputs_by_name(pack.space).items():
        if name not in theirs:
            untaught.append(name or "the class")
            continue
        *_, known = theirs[name]
        if lacking := [value or "yes/no" for value in outputs if value not in known]:
            raise UserError(
                f"{_KEY}: for {name or 'the class'}, {folder} does not know {listed(lacking)}, "
                "and would teach the student never to answer so. Train it on today's labels."
            )
        taught.append(column)
        for value, output in outputs.items():
            sources[output], divisors[output] = known[value], temperatures.get(term, 1.0)
    if not taught:
        raise UserError(f"{_KEY}: {folder} knows none of this data's labels: {listed(untaught)}.")
    notes = []
    if untaught:
        notes.append(f"The teacher does not know {listed(untaught)}: only labels teach that.")
    if read_trained_on(folder) is None:
        notes.append("It has no record of its training images, so val and test cannot be checked.")
    digest = value_digest([file_digest(folder / name) for name in (MODEL_FILE, WEIGHTS_FILE)])
    return Teacher(folder, digest, taught, sources, divisors, notes)


def _outputs_by_name(space: LabelSpace) -> dict[str, tuple[int, str, dict[str, int]]]:
    """Each label's column, its loss term, and each of its values' position among the logits.

    The class goes by a blank name, and so does the one value of a yes/no attribute.
    """
    classes = {name: i for i, name in enumerate(space.classes)}
    labels = {"": (0, "label", classes)} if classes else {}
    for span, attribute in zip(space.spans, space.attributes, strict=True):
        outputs = {value: i for i, value in enumerate(attribute.values or ("",), span.start)}
        term = "many_valued" if attribute.values else "binary"
        labels[attribute.name] = (span.column, term, outputs)
    return labels


def with_teacher(
    make_batch: MakeBatch, teacher: Teacher, job: Job, pack: Pack, group: ProcessGroup
) -> MakeBatch:
    """Collective. Adds to each batch the teacher's logits for its unaugmented images.

    They come through the feature cache, so a resume or another student does not ask again.
    """
    train, outputs = pack.rows("train"), pack.space.width
    require_memory(
        4 * len(train) * outputs,
        f"{_KEY}: keeping its {outputs:,} outputs for each of {len(train):,} training images",
        "Train on fewer images or labels, or without a teacher.",
    )
    model, cache_gb = load_model(teacher.folder, exports=False), job.runtime.cache_gb
    on_pack = model.over(pack, job.train.batch_size, job.workers, cache_gb=cache_gb, group=group)
    parts = infer(model.network.classify, chunks(on_pack.cached_features("train"), _ROWS_AT_ONCE))
    logits = joined((part[:, teacher.sources] / teacher.divisors for part in parts), len(train))

    def make(epoch: int, rows: np.ndarray) -> Batch:
        return replace(make_batch(epoch, rows), teacher=logits[np.searchsorted(train, rows)])

    return make


class Distillation:
    """The KL divergence from the teacher's probabilities to the student's, over all images.

    Both are softened by the temperature. The term is multiplied by its square, so that the
    gradient keeps its size.
    """

    def __init__(self, params: DistillParams, space: LabelSpace, taught: Sequence[int]) -> None:
        """`taught` are columns of the label matrix."""
        self.weight, self._temperature, self._space = params.weight, params.temperature, space
        self._softmaxes = [s for s in space.class_spans + space.many_valued if s.column in taught]
        self._in_softmax, self._binary = np.zeros((2, space.width), np.float32)
        for span in self._softmaxes:
            self._in_softmax[span.start : span.stop] = 1
        self._binary[[span.start for span in space.binary if span.column in taught]] = 1
        self._device_binary = upload(self._binary)

    @property
    def width(self) -> int:
        """The columns of `targets`."""
        return self._space.width + 2

    def targets(self, batch: Batch, images: int) -> np.ndarray:
        """[images, width]: the teacher's probabilities, their entropy, and each image's weight.

        `images` counts those of the whole update.
        """
        if batch.teacher is None:  # blanks, which only fill a process's empty shard
            return np.zeros((len(batch.labels), self.width))
        soft = to_probabilities(self._space, batch.teacher / self._temperature)
        if batch.partners is not None and batch.fractions is not None:
            own = batch.fractions[:, None]
            soft = own * soft + (1 - own) * soft[batch.partners]
        entropy = _surprise(soft) @ (self._in_softmax + self._binary)
        entropy += _surprise(1 - soft) @ self._binary
        return np.column_stack([soft, entropy, np.full(len(soft), self._temperature**2 / images)])

    def total(self, logits: paddle.Tensor, targets: paddle.Tensor) -> paddle.Tensor:
        soft, entropy, weights = paddle.split(targets, [self._space.width, 1, 1], axis=1)
        logits = logits.astype("float32") / self._temperature
        cells = (F.softplus(logits) - soft * logits) * self._device_binary
        loss = cells.sum(axis=1, keepdim=True) - entropy
        for span in self._softmaxes:
            own, wanted = logits[:, span.start : span.stop], soft[:, span.start : span.stop]
            loss = loss - (wanted * log_softmax(own)).sum(axis=1, keepdim=True)
        return (loss * weights).sum()


def _surprise(p: np.ndarray) -> np.ndarray:
    return -p * np.log(np.maximum(p, _TINY))
