"""Checks all of params.yaml, so that a slip in a late section does not wait for training to end.

Every stage calls this first. It is no stage's dependency, and it must not load Paddle.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import printable
from ..core.errors import UserError, nearest
from ..core.params import Section, parse_section, read_params
from ..core.plugin_sources import check_plugin
from ..core.plugins import is_plugin
from ..evaluation.config import EvaluateParams
from ..ingest.audit.mirrors import mirror_pair
from ..ingest.config import DataParams
from ..models.config import ModelParams
from ..pack.reader import Pack
from ..reporting.config import ReportParams
from ..runtime.config import RuntimeParams
from ..training.config import TrainParams
from .tracking import check_under_dvc

SCHEMAS: dict[str, type[Section]] = {
    "data": DataParams,
    "model": ModelParams,
    "train": TrainParams,
    "evaluate": EvaluateParams,
    "report": ReportParams,
    "runtime": RuntimeParams,
}
# The stages that run a section's plug-ins. evaluate builds the backbone too.
_RUN_BY = {
    "data": ["prepare"],
    "model": ["train", "evaluate"],
    "train": ["train"],
    "evaluate": ["evaluate"],
    "report": ["report"],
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
            for key, plugin in _plugins(sections[name], name):
                for stage in _RUN_BY[name]:
                    check_plugin(plugin, f"params.yaml: {key}", stage, path.parent)
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UserError("\n".join(faults))
    return Params(**sections)


def check_ahead(params: Params, data: Path) -> None:
    """Once the data is packed: what evaluate would refuse only after training, and the like."""
    from ..evaluation.preconditions import check_against_data

    pack = Pack(data)
    check_against_data(params.evaluate, pack)
    for warning in pixel_warnings(params, pack):
        print(f"Warning: {printable(warning)}", flush=True)
    if params.model.pretrained and params.model.local_weights:
        check_under_dvc(Path(params.model.pretrained), "model.pretrained")
    if params.train.distill.teacher:
        check_under_dvc(Path(params.train.distill.teacher), "train.distill.teacher")


def pixel_warnings(params: Params, pack: Pack) -> Iterator[str]:
    kept, wanted = params.data.pack.size, min(params.model.image_size)
    shrunk = int((np.minimum(pack.index["height"], pack.index["width"]) == kept).sum())
    if wanted > kept and shrunk:
        yield (
            f"model.image_size is {wanted} on its short side, and data.pack.size kept only {kept} "
            f"pixels of {shrunk:,} images, so they are enlarged again. Raise data.pack.size."
        )
    if params.train.augment.flip and (pair := mirror_pair(pack.space)):
        yield (
            f"a flip turns '{pair[0]}' into '{pair[1]}' and keeps the label. "
            "Set train.augment.flip to 0."
        )


def _plugins(value: object, key: str) -> Iterator[tuple[str, str]]:
    """Each `module:callable` in a section, with its key."""
    if isinstance(value, str):
        if key.endswith((".type", ".select_by")) and is_plugin(value):
            yield key, value
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _plugins(item, f"{key}.{number}")
    elif isinstance(value, Section | dict):
        for name, item in dict(value).items():
            if name != "args":
                yield from _plugins(item, f"{key}.{name}")
