"""What evaluate stores for each image: a split's predictions, and the training images' digests."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core.errors import UserError
from ..core.files import check_version
from ..core.labels import LabelSpace
from .answers import Answers, answers_of, top_k
from .arrays import block_rows, joined

VERSION = 2  # 1 has no digests, slices or name for the class column
DETAILS_VERSION = 2  # of details.json; 1 also has `few_units` and `rare_attributes`
_SLICE = "slice:"
_MANY_CLASSES = 100
_FLOAT32_DIGITS = np.int64(-1 << 29)  # a float64's sign, exponent and first 23 bits
# Each byte of a number goes with the same byte of the others, so exponents and zeros compress.
_COMPACT = {
    "compression": "zstd",
    "use_byte_stream_split": ["logits.list.element", "probabilities.list.element"],
}
_TRAINED_VERSION = 1
TRAINED_FILE = "trained.parquet"
# With a million training images, one new image in a million is taken for one of them. Sorted and
# stored as gaps, a digest takes about three bytes.
_BITS = 40


@dataclass(frozen=True)
class Predictions:
    """All that the scores need of a split. Its size does not grow with the classes."""

    space: LabelSpace
    names: list[str]
    groups: np.ndarray  # int32 [images], as in the pack's index
    labels: np.ndarray  # int32 [images, 1 + attributes]
    top: np.ndarray  # [images, 5] the likeliest classes, as `top_k` gives them
    confidence: np.ndarray  # [images] the likeliest class's probability
    probability: np.ndarray  # [images, attribute outputs]
    thresholds: np.ndarray  # float64 [attribute outputs]; unused for many-valued attributes
    scored: tuple[str, ...] | None = None  # the attributes that scores cover; None for all
    class_column: str = "label"
    digests: np.ndarray | None = None  # uint64 [images], as the pack gives them
    slices: dict[str, list[str]] = field(default_factory=dict)  # by column, each image's value

    @staticmethod
    def of(
        space: LabelSpace,
        names: list[str],
        groups: np.ndarray,
        labels: np.ndarray,
        probabilities: Iterable[np.ndarray],
        thresholds: np.ndarray,
        **optional: Any,
    ) -> "Predictions":
        """`probabilities` are [images, outputs], in one or more blocks of rows."""
        outputs = _condensed(space, probabilities)
        return Predictions(space, names, groups, labels, *outputs, thresholds, **optional)

    def with_probabilities(self, probabilities: Iterable[np.ndarray]) -> "Predictions":
        top, confidence, probability = _condensed(self.space, probabilities)
        return replace(self, top=top, confidence=confidence, probability=probability)

    @property
    def answers(self) -> Answers:
        space = LabelSpace((), self.space.attributes)
        answers = answers_of(space, self.probability, self.thresholds)
        answers.values[:, 0], answers.confidences[:, 0] = self.top[:, 0], self.confidence
        return answers

    def take(self, rows: np.ndarray) -> "Predictions":
        """The images at these positions."""
        return replace(
            self,
            names=[self.names[row] for row in rows],
            groups=self.groups[rows],
            labels=self.labels[rows],
            top=self.top[rows],
            confidence=self.confidence[rows],
            probability=self.probability[rows],
            digests=None if self.digests is None else self.digests[rows],
            slices={name: [values[row] for row in rows] for name, values in self.slices.items()},
        )

    def limited(self, attributes: Collection[str] | None) -> "Predictions":
        """The class and these attributes alone. None keeps them all."""
        if attributes is None:
            return self
        space, wanted = self.space, set(attributes)
        kept = [i for i, attribute in enumerate(space.attributes) if attribute.name in wanted]
        spans = [space.spans[i] for i in kept]
        outputs = np.array([i for span in spans for i in range(span.start, span.stop)], int)
        outputs -= len(space.classes)
        return replace(
            self,
            space=LabelSpace(space.classes, tuple(space.attributes[i] for i in kept)),
            labels=self.labels[:, [0, *(span.column for span in spans)]],
            probability=self.probability[:, outputs],
            thresholds=self.thresholds[outputs],
            scored=None,
        )


def _condensed(
    space: LabelSpace, blocks: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `top`, `confidence` and `probability` of Predictions."""
    parts = []
    for classes, attributes in (np.split(one, [len(space.classes)], axis=1) for one in blocks):
        confidence = classes.max(axis=1, initial=0).astype(np.float64)
        parts.append((top_k(classes), confidence, attributes.copy()))
    top, confidence, probability = map(np.concatenate, zip(*parts, strict=True))
    return top, confidence, probability


def as_stored(space: LabelSpace, probabilities: np.ndarray) -> np.ndarray:
    """With many classes, all but the likeliest keep float32's digits, which halves their size.

    They keep float64's range, so that small ones do not all become 0 and tie.
    """
    if len(space.classes) <= _MANY_CLASSES:
        return probabilities
    result = probabilities.astype(np.float64)
    classes = result[:, : len(space.classes)]
    likeliest = np.arange(len(result)), classes.argmax(axis=1)
    classes.view(np.int64)[:] &= _FLOAT32_DIGITS
    classes[likeliest] = probabilities[likeliest]
    return result


def write_predictions(
    path: Path, predictions: Predictions, logits: np.ndarray, probabilities: Iterable[np.ndarray]
) -> None:
    """`probabilities` come in blocks of rows, and each makes a row group."""
    about = {
        "format_version": VERSION,
        "labels": predictions.space.to_json(),
        "outputs": [*predictions.space.classes, *predictions.space.attribute_names],
        "thresholds": predictions.thresholds.tolist(),
        "scored": predictions.scored,
        "class_column": predictions.class_column,
    }
    # Some readers of Parquet lack the compact encoding, so it serves only where size matters.
    options = _COMPACT if len(predictions.space.classes) > _MANY_CLASSES else {}
    with ExitStack() as stack:
        start = 0
        for block in probabilities:
            table = _table(predictions, slice(start, start + len(block)), logits, block)
            if start == 0:
                schema = table.schema.with_metadata({"oarlock": json.dumps(about)})
                writer = pq.ParquetWriter(path, schema, use_dictionary=False, **options)
                stack.enter_context(writer)
            writer.write_table(table)
            start += len(block)


def _table(whole: Predictions, rows: slice, logits: np.ndarray, block: np.ndarray) -> pa.Table:
    columns = {"image": pa.array(whole.names[rows], pa.string()), "group": whole.groups[rows]}
    matrices = {"labels": whole.labels[rows], "logits": logits[rows], "probabilities": block}
    for name, matrix in matrices.items():
        columns[name] = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    if whole.digests is not None:
        columns["digest"] = whole.digests[rows]
    for name, values in whole.slices.items():
        columns[_SLICE + name] = pa.array(values[rows], pa.string())
    return pa.table(columns)


@dataclass(frozen=True)
class PredictionsFile:
    source: Path | BinaryIO
    place: str  # names it in messages

    def read(self) -> Predictions:
        with self._open() as file:
            about = json.loads(file.schema_arrow.metadata[b"oarlock"])
            check_version(about["format_version"], VERSION, self.place)
            space, images = LabelSpace.from_json(about["labels"]), file.metadata.num_rows
            names = [one.name for one in file.schema_arrow if not pa.types.is_nested(one.type)]
            table = file.read(names)
            return Predictions.of(
                space=space,
                names=table["image"].to_pylist(),
                groups=table["group"].to_numpy(),
                labels=joined(_blocks(file, "labels"), images),
                probabilities=_blocks(file, "probabilities"),
                thresholds=np.array(about["thresholds"], np.float64),
                scored=None if about["scored"] is None else tuple(about["scored"]),
                class_column=about.get("class_column", "label"),
                digests=table["digest"].to_numpy() if "digest" in names else None,
                slices={
                    name.removeprefix(_SLICE): table[name].to_pylist()
                    for name in names
                    if name.startswith(_SLICE)
                },
            )

    def blocks(self, column: str) -> Iterator[np.ndarray]:
        """`logits` or `probabilities`, a few rows at a time."""
        with self._open() as file:
            yield from _blocks(file, column)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # Through a buffer, or a version 1 file's one row group would be read whole.
            with pq.ParquetFile(self.source, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except FileNotFoundError:
            raise UserError(f"{self.place} is missing. Run `dvc repro`.") from None
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            raise UserError(f"{self.place} is damaged, or is not a file of predictions.") from None


def _blocks(file: pq.ParquetFile, column: str) -> Iterator[np.ndarray]:
    width = file.schema_arrow.field(column).type.list_size
    for batch in file.iter_batches(block_rows(width), columns=[column], use_threads=False):
        yield np.asarray(batch[column].flatten()).reshape(len(batch), width)


def _short(digests: np.ndarray) -> np.ndarray:
    return (digests >> np.uint64(64 - _BITS)).astype(np.int64)


def write_trained(path: Path, digests: np.ndarray) -> None:
    """`digests` is uint64 [images], as the pack gives them."""
    about = {"oarlock": str(_TRAINED_VERSION)}
    table = pa.table({"digest": np.unique(_short(digests))}, metadata=about)
    pq.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED")


def read_trained(data: bytes, place: str) -> np.ndarray:
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        check_version(int(table.schema.metadata[b"oarlock"]), _TRAINED_VERSION, place)
        return np.asarray(table["digest"].to_numpy())
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
        raise UserError(f"{place} is damaged. Run `dvc repro -f evaluate`.") from None


def was_trained_on(digests: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """bool [images], for a pack's digests and what `read_trained` gave."""
    return np.isin(_short(digests), trained)
