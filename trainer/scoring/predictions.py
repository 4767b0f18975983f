"""One split's per-image predictions, and the Parquet file that keeps them."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core.errors import UserError
from ..core.files import check_version
from ..core.labels import LabelSpace

VERSION = 2  # 1 has no digests, slices or name for the class column
_SLICE = "slice:"


@dataclass(frozen=True)
class Predictions:
    space: LabelSpace
    names: list[str]
    groups: np.ndarray  # int32 [images], as in the pack's index
    labels: np.ndarray  # int32 [images, 1 + attributes]
    logits: np.ndarray  # float32 [images, outputs]
    probabilities: np.ndarray  # float64 [images, outputs]
    thresholds: np.ndarray  # float64 [attribute outputs]; unused for many-valued attributes
    scored: tuple[str, ...] | None = None  # the attributes that scores cover; None for all
    class_column: str = "label"
    digests: np.ndarray | None = None  # uint64 [images], as the pack gives them
    slices: dict[str, list[str]] = field(default_factory=dict)  # by column, each image's value

    def take(self, rows: np.ndarray) -> "Predictions":
        """The images at these positions."""
        arrays = ("groups", "labels", "logits", "probabilities")
        taken = {name: getattr(self, name)[rows] for name in arrays}
        return replace(
            self,
            names=[self.names[row] for row in rows],
            digests=None if self.digests is None else self.digests[rows],
            slices={name: [values[row] for row in rows] for name, values in self.slices.items()},
            **taken,
        )

    def limited(self, attributes: Collection[str] | None) -> "Predictions":
        """The class and these attributes alone. None keeps them all."""
        if attributes is None:
            return self
        space = self.space
        kept = [i for i, attribute in enumerate(space.attributes) if attribute.name in attributes]
        spans = [space.spans[i] for i in kept]
        own = np.array([i for span in spans for i in range(span.start, span.stop)], int)
        outputs = [*range(len(space.classes)), *own]
        return replace(
            self,
            space=LabelSpace(space.classes, tuple(space.attributes[i] for i in kept)),
            labels=self.labels[:, [0, *(span.column for span in spans)]],
            logits=self.logits[:, outputs],
            probabilities=self.probabilities[:, outputs],
            thresholds=self.thresholds[own - len(space.classes)],
            scored=None,
        )


def write_predictions(path: Path, predictions: Predictions) -> None:
    about = {
        "format_version": VERSION,
        "labels": predictions.space.to_json(),
        "outputs": [*predictions.space.classes, *predictions.space.attribute_names],
        "thresholds": predictions.thresholds.tolist(),
        "scored": predictions.scored,
        "class_column": predictions.class_column,
    }
    columns = {"image": pa.array(predictions.names, pa.string()), "group": predictions.groups}
    for name in ("labels", "logits", "probabilities"):
        matrix = getattr(predictions, name)
        columns[name] = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    if predictions.digests is not None:
        columns["digest"] = predictions.digests
    for name, values in predictions.slices.items():
        columns[_SLICE + name] = pa.array(values, pa.string())
    table = pa.table(columns, metadata={"oarlock": json.dumps(about)})
    pq.write_table(table, path, use_dictionary=False)


def read_predictions(data: bytes, place: str) -> Predictions:
    """Read a predictions file's bytes. `place` names it in messages."""
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        about = json.loads(table.schema.metadata[b"oarlock"])
    except (pa.ArrowException, OSError, KeyError, TypeError):
        raise UserError(f"{place} is damaged, or is not a file of predictions.") from None
    check_version(about["format_version"], VERSION, place)

    def matrix(name: str) -> np.ndarray:
        column = table[name].combine_chunks()
        return np.asarray(column.flatten()).reshape(len(table), column.type.list_size)

    return Predictions(
        space=LabelSpace.from_json(about["labels"]),
        names=table["image"].to_pylist(),
        groups=table["group"].to_numpy(),
        labels=matrix("labels"),
        logits=matrix("logits"),
        probabilities=matrix("probabilities"),
        thresholds=np.array(about["thresholds"], np.float64),
        scored=None if about["scored"] is None else tuple(about["scored"]),
        class_column=about.get("class_column", "label"),
        digests=table["digest"].to_numpy() if "digest" in table.column_names else None,
        slices={
            name.removeprefix(_SLICE): table[name].to_pylist()
            for name in table.column_names
            if name.startswith(_SLICE)
        },
    )
