"""One split's per-image predictions, and the Parquet file that keeps them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer.core.errors import UserError
from trainer.core.files import check_version
from trainer.core.labels import LabelSpace

VERSION = 1


@dataclass(frozen=True)
class Predictions:
    space: LabelSpace
    names: list[str]
    groups: np.ndarray  # int32 [images], as in the pack's index
    labels: np.ndarray  # int32 [images, 1 + attributes]
    logits: np.ndarray  # float32 [images, outputs]
    probabilities: np.ndarray  # float64 [images, outputs]
    thresholds: np.ndarray  # float64 [attribute outputs]; unused for many-valued attributes


def write_predictions(path: Path, predictions: Predictions) -> None:
    about = {
        "format_version": VERSION,
        "labels": predictions.space.to_json(),
        "outputs": [*predictions.space.classes, *predictions.space.attribute_names],
        "thresholds": predictions.thresholds.tolist(),
    }
    columns = {"image": pa.array(predictions.names, pa.string()), "group": predictions.groups}
    for name in ("labels", "logits", "probabilities"):
        matrix = getattr(predictions, name)
        columns[name] = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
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
    )
