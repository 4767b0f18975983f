"""What the other stages left on disk."""

import csv
import json
from dataclasses import dataclass, field, replace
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
from ..data.pack.reader import Pack
from ..metrics.answers import CAM_FILE
from ..metrics.eval_prediction import EvalPrediction, outcome_of
from ..metrics.predictions import Predictions, PredictionsFile

_DETAILS_VERSION = 2


@dataclass(frozen=True)
class Results:
    pack: Pack
    params: dict[str, Any]  # by section
    data: dict[str, Any]  # metrics/data.json
    train: dict[str, Any]  # metrics/train.json
    scores: dict[str, dict[str, float]]  # metrics/eval.json: by split, under dotted keys
    details: dict[str, Any]  # artifacts/eval/details.json
    history: dict[str, list[float]]  # by column; NaN for a blank cell
    audit: list[dict[str, str]]
    split: str | None  # the one that is shown in depth; None if val and test are empty
    predictions: Predictions | None = None  # of that split, for the scored attributes
    heat_maps: dict[str, np.ndarray] = field(default_factory=dict)  # by `heat_key`

    @cached_property
    def outcome(self) -> EvalPrediction | None:
        return outcome_of(self.predictions) if self.predictions else None

    @property
    def file(self) -> PredictionsFile:
        path = paths.EVAL / f"{self.split}.parquet"
        return PredictionsFile(path, str(path))

    @property
    def split_details(self) -> dict[str, Any]:
        return dict(self.details["splits"].get(self.split, {}))


def read_results(sections: dict[str, Any], wanted_split: str) -> Results:
    """`sections` are the params of prepare and evaluate; train's are in the model folder."""
    try:
        return _read(sections, wanted_split)
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing.", hint="Run `dvc repro`.") from None


def _read(sections: dict[str, Any], wanted_split: str) -> Results:
    scores = {split: flatten(one) for split, one in _json(paths.EVAL_METRICS).items()}
    params = read_yaml(paths.MODEL / "params.yaml")
    history = _table(paths.HISTORY)
    columns = history[0] if history else {}
    results = Results(
        pack=Pack(paths.DATA),
        params={"data": sections["data"], **params, "evaluate": sections["evaluate"]},
        data=_json(paths.DATA_METRICS),
        train=_json(paths.TRAIN_METRICS),
        scores=scores,
        details=read_versioned(paths.EVAL / "details.json", "result", _DETAILS_VERSION),
        history={name: [float(row[name] or "nan") for row in history] for name in columns},
        audit=_table(paths.DATA / "audit.csv"),
        split=wanted_split if wanted_split in scores else next(iter(scores), None),
    )
    if results.split is None:
        return results
    predictions, file = results.file.read(), paths.EVAL / CAM_FILE
    heat_maps = load(file.read_bytes()) if file.is_file() else {}
    return replace(
        results, predictions=predictions.limited(predictions.scored), heat_maps=heat_maps
    )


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
