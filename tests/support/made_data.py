"""Small data sets made on the spot, and a way to see what prepare made of them."""

import csv
import io
import json
from contextlib import nullcontext
from dataclasses import dataclass
from unittest import mock

import numpy as np
from PIL import Image

from trainer.commands.init.guess import Hints, guess_data
from trainer.core.labels import SPLITS
from trainer.data.images.decode import read_photo
from trainer.data.pack import Pack
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare


def picture(seed, size=(12, 12)):
    """Smooth, like a photo, and unlike any other seed's."""
    noise = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def encoded(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def decode(source, short_side=None):
    return read_photo(source, {"size": short_side})[0]


def write_images(root, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(picture(seed)))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


@dataclass
class Packed:
    pack: Pack
    metrics: dict
    audit: list

    @property
    def labels(self):
        """image: {"label" or an attribute's name: its value, or None where unknown}."""
        space = self.pack.space
        columns = [("label", space.classes), *((a.name, a.values) for a in space.attributes)]
        return {
            image: {
                name: None if code < 0 else values[code] if values else code
                for (name, values), code in zip(columns, row, strict=True)
                if name != "label" or values
            }
            for image, row in zip(self.pack.names, self.pack.labels.tolist(), strict=True)
        }

    @property
    def splits(self):
        sides = (SPLITS[side] for side in self.pack.index["split"])
        return dict(zip(self.pack.names, sides, strict=True))

    def column(self, name):
        return [row[name] for row in self.labels.values()]

    def found(self, finding, column="image"):
        return [row[column] for row in self.audit if row["finding"] == finding]


def read_audit(root):
    with (root.parent / "pack/audit.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def packed(root, must_score=False, curation=None, cache_gb=None, **params):
    """Most tests have too few images to hold any out, which only `must_score` refuses."""
    out, metrics = root.parent / "pack", root.parent / "data.json"
    params = DataParams.model_validate({"path": str(root), **params})
    with nullcontext() if must_score else mock.patch(f"{prepare.__module__}.require_scorable"):
        prepare(params, out, metrics, curation, cache_gb)
    return Packed(Pack(out), json.loads(metrics.read_text()), read_audit(root))


def write_columns(root, columns):
    """t.csv with these columns, and an image for each row."""
    names = [f"{n}.png" for n in range(len(next(iter(columns.values()))))]
    write_images(root, names)
    rows = zip(names, *columns.values(), strict=True)
    (root / "t.csv").write_text(as_csv([["image", *columns], *rows]), encoding="utf-8")


def guessed(root, **hints):
    """What prepare makes of init's guess, and all that init said."""
    guess = guess_data(root, Hints(**hints))
    return packed(root, **guess.params), "\n".join(guess.notes)


def packed_columns(root, columns, **params):
    write_columns(root, columns)
    label = "label" if "label" in columns else None
    return packed(root, **{"labels": "t.csv", "label": label, "attributes": "all", **params})
