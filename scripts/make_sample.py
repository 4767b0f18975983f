"""Make data/sample/labels.parquet from Fashion-MNIST's own four files.

python scripts/make_sample.py FOLDER    (Debian's dataset-fashion-mnist installs such a folder)
"""

import gzip
import io
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ATTRIBUTES = ("footwear", "upper_body", "long_sleeves", "worn_on")
# In Fashion-MNIST's order. None is unknown: the class does not decide.
DERIVED = {
    "T-shirt/top": (0, 1, 0, "torso"),
    "Trouser": (0, 0, 0, "legs"),
    "Pullover": (0, 1, 1, "torso"),
    "Dress": (0, 1, None, None),
    "Coat": (0, 1, 1, "torso"),
    "Sandal": (1, 0, 0, "feet"),
    "Shirt": (0, 1, None, "torso"),
    "Sneaker": (1, 0, 0, "feet"),
    "Bag": (0, 0, 0, None),
    "Ankle boot": (1, 0, 0, "feet"),
}
# split: the source file, and which of each class's images it takes
PARTS = {"train": ("train", 0, 720), "val": ("train", 720, 800), "test": ("t10k", 0, 150)}


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def as_png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", optimize=True)
    return file.getvalue()


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default="data/sample/labels.parquet")
def main(source: Path, out: Path) -> None:
    classes = list(DERIVED)
    rows: list[dict[str, Any]] = []
    for split, (stem, start, stop) in PARTS.items():
        images = read_idx(source / f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(source / f"{stem}-labels-idx1-ubyte.gz", 8)
        chosen = [np.flatnonzero(labels == label)[start:stop] for label in range(len(classes))]
        for number in np.sort(np.concatenate(chosen)):
            name = classes[labels[number]]
            image = {"bytes": as_png(images[number]), "path": f"{stem}-{number:05}.png"}
            derived = dict(zip(ATTRIBUTES, DERIVED[name], strict=True))
            rows.append({"image": image, "label": name, "split": split, **derived})
    pq.write_table(pa.Table.from_pylist(rows), out, compression="zstd", row_group_size=1000)
    print(f"{out}: {len(rows):,} images, {out.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
