"""prepare: the user's images and labels to artifacts/data."""

from pathlib import Path

from ..ingest.prepare import prepare
from .check import Params


def run(params: Params) -> None:
    prepare(params.data, Path("artifacts/data"), Path("metrics/data.json"), params.runtime.cache_gb)
