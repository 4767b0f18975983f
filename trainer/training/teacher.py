"""The teacher of knowledge distillation: whether it may teach, and what it says of each image."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import file_digest, value_digest
from ..core.labels import LabelSpace
from ..data.loader import Batch, MakeBatch
from ..inference.features import frozen_features
from ..inference.loop import chunks, infer
from ..models.card import CARD_FILE, WEIGHTS_FILE, Card, read_card, read_trained_on
from ..models.store import load_model
from ..pack.reader import Pack
from ..runtime.precision import FLOAT32
from ..runtime.process_group import ProcessGroup
from ..scoring.blocks import joined
from ..scoring.memory import require_memory
from .config import TrainParams

_KEY = "train.distill.teacher"
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Teacher:
    folder: Path
    digest: str
    taught: list[int]  # the columns of the student's label matrix that it can teach
    sources: np.ndarray  # [student's outputs]: the teacher's output of each, or 0 if it has none
    divisors: np.ndarray  # [student's outputs]: the temperature that its release was given
    trained_on: np.ndarray  # digests of its training images, as far as it recorded them
    notes: list[str]


@dataclass(frozen=True)
class _Column:
    number: int  # in the label matrix
    term: str  # as in train.loss
    outputs: dict[str, int]  # each value's position among the logits


def open_teacher(folder: Path, pack: Pack) -> Teacher:
    """Refuses one that does not know the student's labels, or that has seen its test images."""
    if not (folder / CARD_FILE).is_file() or not (folder / WEIGHTS_FILE).is_file():
        raise UserError(
            f"{_KEY}: {folder} is not a model folder. Copy an artifacts/release there, as "
            "`oarlock recipe distill` does; or fetch it with `dvc pull`."
        )
    card, seen = read_card(folder), read_trained_on(folder)
    theirs, taught, untaught = _columns(card.space), [], []
    sources, divisors = np.zeros(pack.space.width, np.int64), np.ones(pack.space.width, np.float32)
    for name, own in _columns(pack.space).items():
        if name not in theirs:
            untaught.append(name or "the class")
            continue
        if lacking := [
            value or "yes/no" for value in own.outputs if value not in theirs[name].outputs
        ]:
            raise UserError(
                f"{_KEY}: for {name or 'the class'}, {folder} does not know {listed(lacking)}, "
                "and would teach the student never to answer so. Train it on today's labels."
            )
        taught.append(own.number)
        for value, output in own.outputs.items():
            sources[output], divisors[output] = theirs[name].outputs[value], _temperature(card, own)
    if not taught:
        raise UserError(f"{_KEY}: {folder} knows none of this data's labels: {listed(untaught)}.")
    notes = []
    if untaught:
        notes.append(f"The teacher does not know {listed(untaught)}: only labels teach that.")
    notes += _check_unseen(folder, seen, pack)
    digest = value_digest([file_digest(folder / name) for name in (CARD_FILE, WEIGHTS_FILE)])
    seen = np.zeros(0, np.uint64) if seen is None else seen
    return Teacher(folder, digest, taught, sources, divisors, seen, notes)


def _columns(space: LabelSpace) -> dict[str, _Column]:
    """By name. The class goes by a blank one, and so does the one value of a yes/no attribute."""
    columns = {}
    if space.classes:
        columns[""] = _Column(0, "label", {name: i for i, name in enumerate(space.classes)})
    for span, attribute in zip(space.spans, space.attributes, strict=True):
        outputs = {value: i for i, value in enumerate(attribute.values or ("",), span.start)}
        term = "many_valued" if attribute.values else "binary"
        columns[attribute.name] = _Column(span.column, term, outputs)
    return columns


def _temperature(card: Card, column: _Column) -> float:
    return float((card.decisions or {}).get("temperature", {}).get(column.term, 1.0))


def _check_unseen(folder: Path, seen: np.ndarray | None, pack: Pack) -> list[str]:
    """What a teacher learnt of a test image would reach the student, and flatter its score."""
    if seen is None:
        return [
            f"{folder} is from before models recorded their training images. Make sure that none "
            "of them is in this test split."
        ]
    test, val = (
        [pack.names[row] for row in rows[np.isin(pack.image_digests[rows], seen)]]
        for rows in (_held_out(pack, "test"), _held_out(pack, "val"))
    )
    if test:
        raise UserError(
            f"{_KEY}: {folder} trained on {len(test):,} of this test split's images: "
            f"{listed(test)}. The student's score would be too high. Train the teacher on this "
            "split, or put back the one that it had; `oarlock pin` keeps a split from moving."
        )
    if val:
        return [f"The teacher trained on {len(val):,} val images, so val scores will be too high."]
    return []


def _held_out(pack: Pack, split: str) -> np.ndarray:
    """Copies of the student's own training images aside: those are for the audit to name."""
    rows = pack.rows(split)
    return rows[~np.isin(pack.image_digests[rows], pack.image_digests[pack.rows("train")])]


def teacher_logits(
    teacher: Teacher,
    params: TrainParams,
    pack: Pack,
    workers: int,
    group: ProcessGroup,
    cache_gb: float,
) -> np.ndarray:
    """Collective. float32 [train images, student's outputs], from unaugmented images.

    They come through the feature cache, so a resume or another student does not ask again.
    """
    images, outputs = len(pack.rows("train")), pack.space.width
    require_memory(
        4 * images * outputs,
        f"{_KEY}: keeping its {outputs:,} outputs for each of {images:,} training images",
        "Train on fewer images or labels, or without a teacher.",
    )
    card, network = load_model(teacher.folder)
    features = frozen_features(
        card, network, pack, {"train": FLOAT32}, params.batch_size, workers, group, cache_gb
    )["train"]
    logits = infer(network.classify, chunks(features, _ROWS_AT_ONCE))
    return joined((part[:, teacher.sources] / teacher.divisors for part in logits), images)


def with_teacher(make_batch: MakeBatch, train_rows: np.ndarray, logits: np.ndarray) -> MakeBatch:
    def make(epoch: int, rows: np.ndarray) -> Batch:
        return replace(make_batch(epoch, rows), teacher=logits[np.searchsorted(train_rows, rows)])

    return make
