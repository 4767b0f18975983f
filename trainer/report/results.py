"""What the other stages left on disk."""

import csv
import json
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
from safetensors.numpy import load

from ..core import paths
from ..core.errors import UserError
from ..core.files import from_cell, read_versioned
from ..core.params import flatten
from ..core.yaml12 import read_yaml
from ..data.pack import Pack
from ..metrics.answers import CAM_FILE, Answers
from ..metrics.eval_prediction import outcome_of
from ..metrics.predictions import DETAILS_VERSION, Predictions, PredictionsFile


class Results:
    """`scores` has each split's metrics/eval.json under dotted keys; `params` is by section."""

    def __init__(self, sections: dict[str, Any], wanted_split: str) -> None:
        """`sections` are the params of prepare and evaluate; train's are in the model folder."""
        self.scores = {split: flatten(one) for split, one in _json(paths.EVAL_METRICS).items()}
        trained_with = read_yaml(paths.MODEL / "params.yaml")
        self.params = {"data": sections["data"], **trained_with, "evaluate": sections["evaluate"]}
        self.pack = Pack(paths.DATA)
        self.data, self.train = _json(paths.DATA_METRICS), _json(paths.TRAIN_METRICS)
        self.details = read_versioned(paths.EVAL / "details.json", "result", DETAILS_VERSION)
        self.history, self.audit = _table(paths.HISTORY), _table(paths.DATA / "audit.csv")
        file = paths.EVAL / CAM_FILE
        self.heat_maps = load(file.read_bytes()) if file.is_file() else {}  # by `cam_key`

        # The rest is of the one split that is shown in depth. It is blank with no val and no test.
        self.split = wanted_split if wanted_split in self.scores else next(iter(self.scores), "")
        self.split_scores = self.scores.get(self.split, {})
        self.split_details: dict[str, Any] = self.details["splits"].get(self.split, {})
        named = {attribute.name for attribute in self.pack.space.attributes}
        columns = self.split_details.get("columns", {}).values()
        # Each attribute against the constant answer, the least gain first.
        self.columns = sorted(
            (one for one in columns if one["title"] in named),
            key=lambda one: (one["learned"], one["acc"] - one["baseline"]),
        )
        file = paths.EVAL / f"{self.split}.parquet"
        self.file = PredictionsFile(file, str(file))
        cuts = np.zeros(len(self.pack.space.attribute_names))
        blank = Predictions.of(self.pack.space, [], np.zeros(0), self.pack.labels[:0], [], cuts)
        whole = self.file.read() if self.split else blank
        self.predictions = whole.limited(whole.scored)
        self.outcome = outcome_of(self.predictions)

    @cached_property
    def answers(self) -> Answers:
        return self.predictions.answers


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged, perhaps by a merge. Run `dvc repro`.") from None


def _table(path: Path) -> list[dict[str, str]]:
    csv.field_size_limit(1 << 30)  # a bad row may be quoted whole
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        return [{key: from_cell(cell) for key, cell in row.items()} for row in rows]


def without_folders(value: Any) -> Any:
    """Cut every absolute path down to its last part: the page is for sending to others."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    if isinstance(value, str):
        for path in (PurePosixPath(value), PureWindowsPath(value)):
            if path.is_absolute() and path.name:
                return f"\N{HORIZONTAL ELLIPSIS}/{path.name}"
    return value
