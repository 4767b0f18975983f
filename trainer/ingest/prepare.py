"""From the user's files to a pack."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from trainer.core import pack_format
from trainer.core.errors import UserError
from trainer.core.files import atomic_folder, file_digest, value_digest, write_csv, write_json
from trainer.core.labels import UNKNOWN, Attribute, LabelSpace
from trainer.ingest import cells
from trainer.ingest.config import DataParams
from trainer.ingest.decode import IMAGE_SUFFIXES, shrunk, stored
from trainer.ingest.split import make_split


def _rows(params: DataParams) -> Iterator[dict[str, Any]]:
    root = Path(params.path)
    if params.labels is None:
        for file in sorted(root.glob("*/*")):
            if file.suffix.lower() in IMAGE_SUFFIXES:
                yield {
                    params.image: str(file.relative_to(root)),
                    str(params.label): file.parent.name,
                }
    elif not isinstance(params.labels, str):
        raise UserError("data.labels: name one table.")
    elif params.labels.endswith(".parquet"):
        yield from pq.read_table(root / params.labels).to_pylist()
    else:
        with (root / params.labels).open(newline="", encoding="utf-8-sig") as table:
            yield from csv.DictReader(table)


def prepare(params: DataParams, out: Path, metrics: Path) -> None:
    """Write the pack to the folder `out`, and its counts to the file `metrics`."""
    rows = list(_rows(params))
    labels = np.full((len(rows), 1 + len(params.attributes)), UNKNOWN, np.int32)
    found = []
    for number, name in enumerate([params.label, *params.attributes]):
        column = [cells.value(row[name]) if name else "" for row in rows]
        values = sorted({v for v in column if not cells.is_unknown(v)}, key=cells.natural)
        binary = number > 0 and set(values) <= {"0", "1"}
        codes = {v: int(v) if binary else code for code, v in enumerate(values)}
        labels[:, number] = [codes.get(v, UNKNOWN) for v in column]
        found.append(Attribute(name or "", () if binary else tuple(values)))
    space = LabelSpace(found[0].values, tuple(found[1:]))
    images = [row[params.image] for row in rows]
    names = [image["path"] if isinstance(image, dict) else image for image in images]
    index = np.zeros(len(rows), pack_format.INDEX)
    pack, split = params.pack.model_dump(), params.split
    with atomic_folder(out) as folder:
        with (folder / "images.bin").open("wb") as file:
            for row, image in enumerate(images):
                source = image["bytes"] if isinstance(image, dict) else Path(params.path, image)
                pixels = shrunk(source, params.pack.size)
                data = stored(pixels, pack)
                index[row] = (file.tell(), len(data), *pixels.shape[:2], 0, pack_format.NO_GROUP)
                file.write(data)
        if split.column in rows[0]:
            index["split"] = [pack_format.SPLITS.index(row[str(split.column)]) for row in rows]
        else:
            shares = (split.val, split.test)
            index["split"] = make_split(labels, np.arange(len(rows)), names, shares, split.seed)
        np.save(folder / "index.npy", index)
        np.save(folder / "labels.npy", labels)
        write_json(folder / "names.json", names)
        digest = value_digest([file_digest(path) for path in sorted(folder.iterdir())])
        about = {"labels": space.to_json(), "pack": pack, "digest": digest}
        write_json(folder / "pack.json", {"format_version": pack_format.VERSION, **about})
        write_csv(folder / "audit.csv", ["finding", "severity", "image", "place", "detail"], [])
    counts = {s: int((index["split"] == n).sum()) for n, s in enumerate(pack_format.SPLITS)}
    write_json(metrics, {**counts, "skipped": 0, "duplicates": 0})
    print(counts)
