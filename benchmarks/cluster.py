"""predict on many tiny photos: its memory, a kill, and a two-node Ray cluster that loses a node.

    python benchmarks/cluster.py memory [--engine ray]
    python benchmarks/cluster.py kill
    unshare -rn sh -c "ip link set lo up && python benchmarks/cluster.py nodes"

The last runs in a network of its own: a Ray cluster has no password.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import pyarrow.parquet as pq
from PIL import Image

MODEL = Path(__file__).resolve().parents[1] / "tests/stored/v2_export/onnx"


def make_photos(folder: Path, count: int) -> list[str]:
    folder.mkdir()
    files = [io.BytesIO() for _ in range(256)]
    for level, file in enumerate(files):
        Image.new("RGB", (8, 8), (level, 255 - level, 0)).save(file, "BMP")
    for number in range(count):
        (folder / f"{number:07}.bmp").write_bytes(files[number % 256].getvalue())
    return [f"{folder}/{number:07}.bmp" for number in range(count)]


def start(folder: Path, *options: str) -> psutil.Popen:
    arguments = ["predict", str(MODEL), str(folder), "--out", f"{folder}.parquet", *options]
    return psutil.Popen([sys.executable, "-m", "oarlock", *arguments], stdout=subprocess.DEVNULL)


def finish(process: psutil.Popen, folder: Path, names: list[str]) -> None:
    began, own, together = time.monotonic(), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [one.memory_info().rss for one in (process, *process.children(recursive=True))]
            own, together = max(own, sizes[0]), max(together, sum(sizes))
        time.sleep(0.2)
    table = pq.read_table(f"{folder}.parquet")
    is_whole = table["image"].to_pylist() == names and not table["label"].null_count
    print(
        f"{len(names):,} photos, {time.monotonic() - began:.0f} s: every row once: {is_whole}; "
        f"peak {own / 1e6:.0f} MB, {together / 1e6:.0f} MB with its children",
        flush=True,
    )


def wait_for_answers(process: psutil.Popen, folder: Path) -> None:
    journal = folder.with_name(f".{folder.name}.parquet.progress")
    while not journal.exists() or journal.stat().st_size < 300_000:
        assert process.poll() is None, "it ended too soon"
        time.sleep(0.05)


def lose_a_node(folder: Path) -> None:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    from ray.cluster_utils import Cluster

    names, small = make_photos(folder, 10_000), {"num_cpus": 1, "object_store_memory": 100 << 20}
    with patch("ray._private.node.Node.start_api_server"):  # see trainer/serving/cluster.py
        cluster: Any = Cluster(True, head_node_args=small, enable_token_auth=False)
    try:
        second = cluster.add_node(**small)
        raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
        process = start(folder, "--engine", "ray", "--address", cluster.address)
        wait_for_answers(process, folder)
        while not (busy := [one for one in raylet.children() if "Map" in one.cmdline()[0]]):
            assert process.poll() is None, "the second node had no work"
            time.sleep(0.02)
        for one in (*busy, raylet):
            one.kill()
        print("Killed the second node, in the middle of a task.", flush=True)
        finish(process, folder, names)
    finally:
        cluster.shutdown()


def main(case: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "photos")
        if case == "nodes":
            lose_a_node(folder)
        elif case == "kill":
            names, process = make_photos(folder, 10_000), start(folder, *options)
            wait_for_answers(process, folder)
            process.kill()
            process.wait()
            finish(start(folder, *options), folder, names)
        else:
            for count in (10_000, 100_000):
                names = make_photos(folder := Path(scratch, str(count)), count)
                finish(start(folder, *options), folder, names)


if __name__ == "__main__":
    main(*sys.argv[1:])
