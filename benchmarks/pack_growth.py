"""How much DVC's cache grows when a hundredth more images are added, spread through the table.

    python -m benchmarks.pack_growth 3000 30000

The images are made here: 64 x 64 JPEG files with a class and 26 attributes, in a raw pack.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.photos import small_images
from benchmarks.processes import run_python


def measure(count: int, scratch: Path) -> list[int]:
    """The cache's bytes, before and after."""
    data, project, sizes = scratch / "data", scratch / "project", []
    small_images(data, count + count // 100, side=64)
    header, *rows = (data / "labels.csv").read_text().splitlines()
    first = np.sort(np.random.default_rng(0).permutation(len(rows))[:count])
    for some in ([rows[number] for number in first], rows):
        (data / "labels.csv").write_text("\n".join([header, *some]))
        if not project.exists():
            options = [project.name, f"--data={data}", "--recipe=convnet"]
            run_python(["-m", "oarlock", "init", *options], scratch)
        run_python(["-m", "dvc", "repro", "prepare"], project)
        files = (file for file in (project / ".dvc/cache").rglob("*") if file.is_file())
        sizes.append(sum(file.stat().st_size for file in files))
    return sizes


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            before, after = measure(count, Path(scratch))
        print(f"{count:,} images: {before / 1e6:,.1f} MB grew by {after / before - 1:.1%}")
