"""Checks all of params.yaml, so that a slip in a late section does not wait for training to end.

Every stage calls this first. It is no stage's dependency, and it must not load Paddle.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.core.errors import UserError, nearest
from trainer.core.params import Section, parse_section, read_params
from trainer.evaluation.config import EvaluateParams
from trainer.ingest.config import DataParams
from trainer.models.config import ModelParams
from trainer.reporting.config import ReportParams
from trainer.runtime.config import RuntimeParams
from trainer.training.config import TrainParams

SCHEMAS: dict[str, type[Section]] = {
    "data": DataParams,
    "model": ModelParams,
    "train": TrainParams,
    "evaluate": EvaluateParams,
    "report": ReportParams,
    "runtime": RuntimeParams,
}


@dataclass(frozen=True)
class Params:
    data: DataParams
    model: ModelParams
    train: TrainParams
    evaluate: EvaluateParams
    report: ReportParams
    runtime: RuntimeParams


def checked_params(path: Path = Path("params.yaml")) -> Params:
    """All sections, or one error that lists every fault."""
    raw = read_params(path)
    faults = [
        f"params.yaml: {name}: no such section. {nearest(str(name), SCHEMAS)}"
        for name in raw
        if name not in SCHEMAS
    ]
    sections: dict[str, Any] = {}
    for name, schema in SCHEMAS.items():
        try:
            sections[name] = parse_section(raw, name, schema)
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UserError("\n".join(faults))
    return Params(**sections)
