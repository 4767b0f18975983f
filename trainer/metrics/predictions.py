"""What evaluate stores for each image: a split's predictions, and the training images' digests."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core.console import printable
from ..core.errors import UserError
from ..core.files import check_version
from ..core.labels import UNKNOWN, LabelSpace
from .answers import TOP, Answers, LabelColumn, answers_of, columns_of, top_k
from .arrays import block_rows, joined, with_rows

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
    labels: np.ndarray  # [images, 1 + attributes]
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
        blank = np.empty(0)
        unscored = Predictions(space, names, groups, labels, blank, blank, blank, thresholds)
        return replace(unscored, **optional).with_probabilities(probabilities)

    def with_probabilities(self, probabilities: Iterable[np.ndarray]) -> "Predictions":
        top, confidence = np.empty((len(self.names), TOP), int), np.empty(len(self.names))
        probability = np.empty(
            (len(self.names), len(self.thresholds)), self.space.probability_dtype
        )
        for rows, block in with_rows(probabilities):
            classes, probability[rows] = np.split(block, [len(self.space.classes)], axis=1)
            top[rows], confidence[rows] = top_k(classes), classes.max(axis=1, initial=0)
        return replace(self, top=top, confidence=confidence, probability=probability)

    @property
    def answers(self) -> Answers:
        own = answers_of(LabelSpace((), self.space.attributes), self.probability, self.thresholds)
        values = own.values.astype(self.space.label_dtype, copy=False)
        values[:, 0], own.confidences[:, 0] = self.top[:, 0], self.confidence
        return Answers(values, own.confidences)

    @property
    def scored_labels(self) -> np.ndarray:
        """The labels, unknown in the attributes that scores leave out."""
        if self.scored is None:
            return self.labels
        kept = np.isin([one.name for one in self.space.attributes], self.scored)
        return np.where([True, *kept], self.labels, UNKNOWN)

    @property
    def columns(self) -> dict[str, LabelColumn]:
        """By the name that each has in a metric's key: DVC's diff fails on one with a dot."""
        named: dict[str, LabelColumn] = {}
        for column in sorted(columns_of(self.space), key=lambda one: one.is_binary):
            key = printable(column.attribute or self.class_column).replace(".", "_")
            while key in named:
                key += "_"
            named[key] = column
        return named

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
    tables = _tables(predictions, logits, probabilities)
    first = next(tables).replace_schema_metadata({"oarlock": json.dumps(about)})
    with pq.ParquetWriter(path, first.schema, use_dictionary=False, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _tables(
    whole: Predictions, logits: np.ndarray, probabilities: Iterable[np.ndarray]
) -> Iterator[pa.Table]:
    for rows, block in with_rows(probabilities):
        columns = {"image": pa.array(whole.names[rows], pa.string()), "group": whole.groups[rows]}
        labels = whole.labels[rows].astype(np.int32)
        for name, cells in (("labels", labels), ("logits", logits[rows]), ("probabilities", block)):
            columns[name] = pa.FixedSizeListArray.from_arrays(cells.ravel(), cells.shape[1])
        if whole.digests is not None:
            columns["digest"] = whole.digests[rows]
        for name, values in whole.slices.items():
            columns[_SLICE + name] = pa.array(values[rows], pa.string())
        yield pa.table(columns)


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
            labels = (block.astype(space.label_dtype) for block in _blocks(file, "labels"))
            return Predictions.of(
                space=space,
                names=table["image"].to_pylist(),
                groups=table["group"].to_numpy(),
                labels=joined(labels, images),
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
