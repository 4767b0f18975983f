"""Checks all of params.yaml, so that a slip in a late section does not wait for training to end.

Every stage calls this first. It is no stage's dependency, and it must not load Paddle.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import shell_words
from ..core.errors import UserError, nearest
from ..core.params import Section, parse_section, read_params
from ..core.paths import real_project
from ..core.plugins import check_plugin, is_plugin
from ..data.pack import Pack
from ..evaluation.config import EvaluateParams, check_against_data
from ..ingest.config import DataParams
from ..models.config import WEIGHTS_FOLDER, ModelParams
from ..report.config import ReportParams
from ..runtime.config import RuntimeParams
from ..training.config import TrainParams

# The stages that run a section's plug-ins, where that is not the stage of the same name.
_RUN_BY = {"data": ["prepare"], "model": ["train", "evaluate"]}


class Params(Section):
    data: DataParams
    model: ModelParams
    train: TrainParams
    evaluate: EvaluateParams
    report: ReportParams
    runtime: RuntimeParams


SCHEMAS: dict[str, Any] = {name: field.annotation for name, field in Params.model_fields.items()}


def checked_params(path: Path = Path("params.yaml")) -> Params:
    return parse_params(read_params(path), path.parent)


def parse_params(raw: dict[str, Any], project: Path) -> Params:
    """All sections, or one error that lists every fault."""
    unknown = (str(name) for name in raw if name not in SCHEMAS)
    faults = [f"params.yaml: {name}: no such section. {nearest(name, SCHEMAS)}" for name in unknown]
    sections: dict[str, Any] = {}
    for name, schema in SCHEMAS.items():
        try:
            sections[name] = parse_section(raw, name, schema)
            for key, plugin in _plugins(sections[name], name):
                for stage in _RUN_BY.get(name, [name]):
                    check_plugin(plugin, f"params.yaml: {key}", stage, project)
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UserError("\n".join(faults))
    return Params.model_construct(**sections)


def check_ahead(params: Params, data: Path) -> None:
    """Once the data is packed: what evaluate would refuse only after training, and the like."""
    pack = Pack(data)
    check_against_data(params.evaluate, pack)
    kept, wanted = params.data.pack.size, min(params.model.image_size)
    shrunk = int((np.minimum(pack.index["height"], pack.index["width"]) == kept).sum())
    if wanted > kept and shrunk:
        print(
            f"Warning: model.image_size is {wanted} on its short side, and data.pack.size kept "
            f"only {kept} pixels of {shrunk:,} images, so they are enlarged again. "
            "Raise data.pack.size.",
            flush=True,
        )
    if params.model.pretrained and params.model.local_weights:
        _check_under_dvc(Path(params.model.pretrained), "model.pretrained")
    if params.train.distill.teacher:
        _check_under_dvc(Path(params.train.distill.teacher), "train.distill.teacher")


def _check_under_dvc(path: Path, key: str) -> None:
    """A queued experiment runs in a copy of the project that has only what git or DVC tracks."""
    tracked = any(Path(f"{place}.dvc").is_file() for place in (path, *path.parents))
    if tracked or not Path(".dvc").is_dir():
        return
    name = shell_words("/".join(path.parts[: len(Path(WEIGHTS_FOLDER).parts) + 1]))
    hint = f"Run `dvc add {name}`, and commit {name}.dvc."
    if path.exists():
        print(f"{path} is not under DVC, so queued experiments and remotes will lack it. {hint}")
    elif (real_project() / path).exists():
        raise UserError(f"{key}: {path} is not under DVC, so this experiment lacks it. {hint}")


def _plugins(value: object, key: str) -> Iterator[tuple[str, str]]:
    """Each `module:callable` in a section, with its key."""
    if isinstance(value, str) and key.endswith((".type", ".select_by")) and is_plugin(value):
        yield key, value
    elif isinstance(value, Section | dict | list):
        for name, item in enumerate(value) if isinstance(value, list) else dict(value).items():
            if name != "args":
                yield from _plugins(item, f"{key}.{name}")
