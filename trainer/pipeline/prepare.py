"""prepare: the user's images and labels to artifacts/data."""

from pathlib import Path

from ..ingest.curation.sheet import FOLDER
from ..ingest.prepare import prepare
from .check import Params


def run(params: Params) -> None:
    out, metrics = Path("artifacts/data"), Path("metrics/data.json")
    prepare(params.data, out, metrics, FOLDER, params.runtime.cache_gb)
