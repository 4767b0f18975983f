"""How prepare's time and memory grow with the number of images.

python -m benchmarks.prepare_scaling

The images are made here: 64 x 64 JPEG files, listed in a CSV with a class and 26 attributes.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import cv2
import numpy as np

PREPARE = """
import sys
from pathlib import Path
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
params = DataParams(path=sys.argv[1], labels="labels.csv", attributes="all")
prepare(params, Path(sys.argv[2], "pack"), Path(sys.argv[2], "data.json"))
"""


def make_data(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    lines = ["image,label," + ",".join(f"a{number}" for number in range(26))]
    for number in range(count):
        pixels = cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), (64, 64))
        cv2.imwrite(str(folder / "images" / f"{number}.jpg"), pixels)
        attributes = rng.random(26) < np.geomspace(0.002, 0.5, 26)
        cells = [f"images/{number}.jpg", f"class{rng.integers(100)}", *attributes.astype(int)]
        lines.append(",".join(map(str, cells)))
    (folder / "labels.csv").write_text("\n".join(lines))


def measure(count: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MB of one prepare, in a process of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        make_data(Path(scratch, "data"), count)
        start = time.perf_counter()
        command = [sys.executable, "-c", PREPARE, f"{scratch}/data", scratch]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise click.ClickException(f"prepare failed on {count:,} images.")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


@click.command(help=__doc__)
@click.option("--small", default=10_000)
@click.option("--large", default=100_000)
def main(small: int, large: int) -> None:
    results = []
    for count in (small, large):
        results.append(measure(count))
        print("{:,} images: {:.1f} s, {:.1f} CPU s, {:.0f} MB".format(count, *results[-1]))
    wall, cpu, _ = np.divide(results[1], results[0])
    print(f"{large / small:g} times the images: {wall:.1f} times the time, {cpu:.1f} the CPU time")


if __name__ == "__main__":
    main()
