"""`oarlock serve` beside offline predict, a plain FastAPI handler and LitServe, in turns.

    python -m benchmarks.serving EXPORT PHOTOS --litserve FOLDER
    python -m benchmarks.serving EXPORT PHOTOS --soak 20000

FOLDER is from `pip install --target FOLDER --no-deps litserve pyzmq uvloop`, so that all servers
share one FastAPI and one uvicorn. The clients run on the same machine.
"""

import asyncio
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import psutil

from trainer.core.process import kill_tree, own_the_process
from trainer.metrics.arrays import spread
from trainer.serving.inputs import find_images
from trainer.serving.predictor import Predictor
from trainer.serving.table import Table

CLIENTS, ROUNDS = 16, 3
PATIENCE = 120  # seconds, for a server to start and for any one answer


def upload(*photos: bytes) -> bytes:
    part = b'--edge\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n%b\r\n'
    body = b"".join(part % photo for photo in photos) + b"--edge--\r\n"
    return (
        b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n"
        b"Content-Type: multipart/form-data; boundary=edge\r\n\r\n%b" % (len(body), body)
    )


def send(port: int, requests: list[bytes], clients: int) -> list[tuple[int, float]]:
    """Each request's status and milliseconds. On bare sockets, which leave the servers the CPU."""
    left, results = enumerate(requests), [(0, 0.0)] * len(requests)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number, request in left:
            start = time.perf_counter()
            writer.write(request)
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), PATIENCE)
            await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            results[number] = int(head.split()[1]), 1000 * (time.perf_counter() - start)
        writer.close()

    async def together() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(together())
    return results


@contextmanager
def started(
    kind: str, export: str, request: bytes, path: str = ""
) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ours = ["-c", "from trainer.commands.main import main; main()", "serve", export, "--port"]
    words = ours if kind == "oarlock" else ["-m", "benchmarks.serving_peers", kind, export]
    paths = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, *words, str(port)], os.environ | {"PYTHONPATH": paths}
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    try:
        status, deadline = 0, time.monotonic() + PATIENCE
        while not status and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
            with suppress(ConnectionRefusedError):
                [(status, _)] = send(port, [request], 1)
        if status != 200:
            raise SystemExit(f"{kind} gave {status or 'no answer'} to its first request.")
        yield port, process
    finally:
        if process.poll() is None:
            kill_tree(process.pid)


def cpu_seconds(process: psutil.Process, children: bool) -> float:
    family = [process, *(process.children(recursive=True) if children else [])]
    return sum(sum(one.cpu_times()[:2]) for one in family)


def race(export: str, files: list[str], count: int, litserve: str | None) -> None:
    predictor, photos = Predictor(export), [Path(file).read_bytes() for file in files]
    table = Table(predictor.manifest.space)
    requests, few = list(islice(cycle(map(upload, photos)), count)), min(count // 8 + 1, 100)
    rates, cpu, crowded, alone = (defaultdict[str, list[float]](list) for _ in range(4))
    with ExitStack() as stack:
        servers = {
            kind: stack.enter_context(started(kind, export, requests[0], path))
            for kind, path in {"oarlock": "", "fastapi": "", "litserve": litserve}.items()
            if path is not None
        }
        for _ in range(ROUNDS):
            for kind, (port, process) in ({"offline": (0, psutil.Process())} | servers).items():
                start, used = time.perf_counter(), cpu_seconds(process, bool(port))
                if port:
                    statuses, waits = zip(*send(port, requests, CLIENTS), strict=True)
                    assert set(statuses) == {200}
                    crowded[kind] += waits
                else:
                    list(map(table.row, predictor.predict_many(islice(cycle(files), count))))
                rates[kind].append(count / (time.perf_counter() - start))
                cpu[kind].append(1000 * (cpu_seconds(process, bool(port)) - used) / count)
                if port:
                    alone[kind] += [wait for _, wait in send(port, requests[:few], 1)]
                    continue
                for photo in islice(cycle(photos), few):
                    start = time.perf_counter()
                    predictor.predict(photo)
                    alone[kind].append(1000 * (time.perf_counter() - start))
    print("| | images/s | of offline | CPU ms an image | 16 clients: p50, p99 ms | 1 client |")
    for kind, rate in rates.items():
        share = np.median(np.divide(rate, rates["offline"]))
        many, one = (
            "{:.1f}, {:.1f}".format(*np.percentile(waits[kind], [50, 99])) if waits[kind] else ""
            for waits in (crowded, alone)
        )
        speed = f"{np.median(rate):,.0f} | {share:.0%} | {np.median(cpu[kind]):.2f}"
        print(f"| {kind} | {speed} | {many} | {one} |")


def soak(export: str, files: list[str], count: int) -> None:
    """A tenth of the requests are broken or too large. It prints the server's memory as it goes."""
    photos = [Path(file).read_bytes() for file in files]
    broken = [photos[0][:400], b"text", b"P5 9000 9000 255 "]
    bad = cycle(
        [*map(upload, broken), upload(*[b"a"] * 200), upload(b"a").replace(b"--edge", b"--oops")]
    )
    good, huge = cycle(map(upload, photos)), upload(bytes(33 << 20))
    with started("oarlock", export, upload(photos[0])) as (port, process):
        statuses = Counter[tuple[str, int]]()
        for done in range(2000, count + 1, 2000):
            requests = [next(good if n % 10 else bad) if n % 500 else huge for n in range(2000)]
            results = enumerate(send(port, requests, CLIENTS))
            statuses.update(("good" if n % 10 else "bad", status) for n, (status, _) in results)
            send(port, [b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"], 1)
            print(
                f"{done:,}: {process.memory_info().rss / 1e6:.0f} MB, {dict(statuses)}", flush=True
            )


@click.command()
@click.argument("export")
@click.argument("photos")
@click.option("--requests", default=1000, help="In each turn.")
@click.option("--litserve", metavar="FOLDER")
@click.option("--soak", "soak_requests", default=0)
def main(export: str, photos: str, requests: int, litserve: str | None, soak_requests: int) -> None:
    own_the_process()
    files = spread(find_images([photos]).images, 500)
    if soak_requests:
        soak(export, files, soak_requests)
    else:
        race(export, files, requests, litserve)


if __name__ == "__main__":
    main()
