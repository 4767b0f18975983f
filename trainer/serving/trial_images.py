"""The real photos on which an export is checked, and the project that a model folder stands in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow.parquet as pq

from ..core.errors import UserError
from ..core.params import flatten, parse_section, read_params
from ..core.places import ROOT, find_project
from ..core.yaml12 import read_yaml
from ..pack.reader import Pack
from ..runtime.config import RuntimeParams
from .inputs import Source, find_images

T = TypeVar("T")
_TRIAL_IMAGES = 16
_SAMPLE = ROOT / "data/sample/labels.parquet"


@dataclass(frozen=True)
class Photos:
    place: str  # where they come from, for a message
    sources: Sequence[Source]


def project_pack(model: Path) -> Pack | None:
    """The packed data beside a model folder, or else that of the project around this folder."""
    for folder in (model.parent / "data", (find_project() or Path()) / "artifacts/data"):
        if (folder / "pack.json").is_file():
            return Pack(folder)
    return None


def project_runtime() -> RuntimeParams:
    """The `runtime` params of the project in this folder, if it is one."""
    if not Path("params.yaml").is_file():
        return RuntimeParams(cache_gb=0)  # or runs/ would appear wherever the command is run
    return parse_section(read_params(), "runtime", RuntimeParams)


def trial_photos(model: Path, paths: tuple[str, ...]) -> Photos:
    if paths:
        return Photos(", ".join(paths), spread(find_images(paths).images, _TRIAL_IMAGES))
    if pack := project_pack(model):
        rows, folder = spread(range(len(pack.index)), _TRIAL_IMAGES), _data_folder(pack)
        if folder and all((folder / pack.names[row]).is_file() for row in rows):
            return Photos(str(folder), [folder / pack.names[row] for row in rows])
        return Photos(str(pack.folder), [pack.image(row) for row in rows])
    if not _SAMPLE.is_file():
        raise UserError("The export must be checked on real images. Name some with --images PATH.")
    cells = spread(pq.read_table(_SAMPLE, columns=["image"])["image"].to_pylist(), _TRIAL_IMAGES)
    return Photos("Oarlock's sample", [c["bytes"] if isinstance(c, dict) else c for c in cells])


def _data_folder(pack: Pack) -> Path | None:
    project = pack.folder.parent.parent
    if not (project / "params.yaml").is_file():
        return None
    path = flatten(read_yaml(project / "params.yaml") or {}).get("data.path")
    return project / path if isinstance(path, str) else None


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of them, evenly spaced."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]
