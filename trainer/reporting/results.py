"""What the other stages left on disk."""

import csv
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load

from ..core.errors import UserError
from ..core.files import from_cell, read_versioned
from ..core.params import flatten
from ..core.yaml12 import read_yaml
from ..pack.reader import Pack
from ..scoring.answers import HEAT_FILE
from ..scoring.outcome import Outcome, outcome_of
from ..scoring.predictions import Predictions, PredictionsFile

_DETAILS_VERSION = 1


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
    def outcome(self) -> Outcome | None:
        return outcome_of(self.predictions) if self.predictions else None

    @property
    def file(self) -> PredictionsFile:
        path = Path(f"artifacts/eval/{self.split}.parquet")
        return PredictionsFile(path, str(path))

    @property
    def split_details(self) -> dict[str, Any]:
        return dict(self.details["splits"].get(self.split, {}))


def read_results(sections: dict[str, Any], wanted_split: str) -> Results:
    """`sections` are the params of prepare and evaluate; train's are in the model folder."""
    try:
        return _read(sections, wanted_split)
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing. Run `dvc repro`.") from None


def _read(sections: dict[str, Any], wanted_split: str) -> Results:
    scores = {split: flatten(one) for split, one in _json("metrics/eval.json").items()}
    params = read_yaml(Path("artifacts/model/params.yaml"))
    history = _table("metrics/plots/history.csv")
    columns = history[0] if history else {}
    results = Results(
        pack=Pack(Path("artifacts/data")),
        params={"data": sections["data"], **params, "evaluate": sections["evaluate"]},
        data=_json("metrics/data.json"),
        train=_json("metrics/train.json"),
        scores=scores,
        details=read_versioned(Path("artifacts/eval/details.json"), "result", _DETAILS_VERSION),
        history={name: [float(row[name] or "nan") for row in history] for name in columns},
        audit=_table("artifacts/data/audit.csv"),
        split=wanted_split if wanted_split in scores else next(iter(scores), None),
    )
    if results.split is None:
        return results
    predictions, heat = results.file.read(), Path("artifacts/eval", HEAT_FILE)
    heat_maps = load(heat.read_bytes()) if heat.is_file() else {}
    return replace(
        results, predictions=predictions.limited(predictions.scored), heat_maps=heat_maps
    )


def _json(path: str) -> dict[str, Any]:
    try:
        return dict(json.loads(Path(path).read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged, perhaps by a merge. Run `dvc repro`.") from None


def _table(path: str) -> list[dict[str, str]]:
    csv.field_size_limit(1 << 30)  # a bad row may be quoted whole
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        return [{key: from_cell(cell) for key, cell in row.items()} for row in rows]
