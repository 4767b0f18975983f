"""prepare with a curation/ folder beside the data."""

import json

from tests.support.made_data import Packed, as_csv, read_audit
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
from trainer.pack.reader import Pack


def write_corrections(root, *lines):
    file = root.parent / "curation/corrections.csv"
    file.parent.mkdir(exist_ok=True)
    rows = [line.split(",") if isinstance(line, str) else line for line in lines]
    file.write_text(as_csv([["image", "column", "old", "new"], *rows]), encoding="utf-8")
    return file


def curated(root, cache_gb=None, **params):
    out, metrics = root.parent / "pack", root.parent / "data.json"
    params = DataParams.model_validate({"path": str(root), **params})
    prepare(params, out, metrics, root.parent / "curation", cache_gb)
    return Packed(Pack(out), json.loads(metrics.read_text()), read_audit(root))
