"""All four stages at the stated limits: 100,000 classes, and then 20,000 attribute outputs.

    python -m benchmarks.label_limits

A tiny convnet trains for one epoch on images of noise. Memory is apart from mapped files.
"""

import tempfile
from pathlib import Path

import click
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.scaling import run_stages
from trainer.core.limits import ATTRIBUTE_OUTPUTS, CLASSES

_HELD_OUT = 5_000  # images in val, and as many in test


def write_table(folder: Path, column: str, texts: list[str]) -> None:
    """One training image for each text. Val and test take theirs again."""
    rng = np.random.default_rng(0)
    splits = ["train"] * len(texts) + ["val", "test"] * _HELD_OUT
    noise = rng.integers(256, size=(len(splits), 8, 8, 3), dtype=np.uint8)
    images = [{"bytes": cv2.imencode(".png", pixels)[1].tobytes()} for pixels in noise]
    columns = {"image": images, "split": splits, column: texts + texts[: 2 * _HELD_OUT]}
    folder.mkdir()
    pq.write_table(pa.table(columns), folder / "labels.parquet")


@click.command(help=__doc__)
def main() -> None:
    tags = np.arange(ATTRIBUTE_OUTPUTS).reshape(-1, 2)
    cases = {
        f"{CLASSES:,} classes": ("label", [f"c{n}" for n in range(CLASSES)], {}),
        f"{ATTRIBUTE_OUTPUTS:,} attribute outputs": (
            "tags",
            [f"t{one};t{other}" for one, other in tags],
            {"label": None, "attributes": ["tags"]},
        ),
    }
    for title, (column, texts, roles) in cases.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_table(data := Path(scratch, "data"), column, texts)
            section = {"path": str(data), "labels": "labels.parquet", "split": {"column": "split"}}
            seconds, megabytes = run_stages(Path(scratch, "project"), section | roles, title)
        click.echo(f"{title}: {seconds:.0f} CPU s, and at most {megabytes:,.0f} MB.")


if __name__ == "__main__":
    main()
