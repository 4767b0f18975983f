"""oarlock board: VisualDL over all runs, for this machine only."""

import json
import logging
import os
import re
import shutil
import signal
import socket
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import UserError
from ..core.files import scratch_folder
from ..core.paths import find_project
from ..serving.web import LOOPBACK, address, listen

if TYPE_CHECKING:
    from flask import Flask

_TABS = ["scalar", "image", "hyper_parameters"]  # it opens on the first
_LOG_FILE = "vdlrecords.oarlock.log"
_DEVICE = r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))"  # Windows makes no folder of such a name


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8040, show_default=True, help="0 picks one."
)
@click.option(
    "--runs",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of runs. Without it: the project's runs/.",
)
def board(port: int, runs: Path | None) -> None:
    """Show all runs in VisualDL, each under its experiment's name. Ctrl-C stops it."""
    runs = (runs or (find_project() or Path()) / "runs").resolve()
    if not named_logs(runs):
        raise UserError(f"{runs} has no runs yet. Train with `dvc repro` or `dvc exp run` first.")
    # VisualDL names a run by its path, so it is shown copies with better names. Links would need
    # an administrator on Windows.
    with listen(port) as listener, scratch_folder(Path(tempfile.gettempdir())) as copies:
        os.chdir(copies)
        _serve(listener, runs)
        os.chdir(copies.parent)  # Windows does not delete a working folder
    os._exit(0)  # VisualDL has a thread that never ends, for which Python would wait


def named_logs(runs: Path) -> dict[str, Path]:
    """Each run's log, by its experiment's name. A name that may repeat has the run's added."""
    names = {log: _experiment(log.parent) for log in sorted(runs.glob(f"*/{_LOG_FILE}"))}
    uses = Counter(map(str.lower, [*names.values(), "workspace"]))  # as some disks compare them
    return {
        name if uses[name.lower()] == 1 else f"{name}-{log.parent.name}": log
        for log, name in names.items()
    }


def _experiment(run: Path) -> str:
    try:
        name = str(json.loads((run / "run.json").read_bytes())["name"])
    except (OSError, ValueError, KeyError, TypeError):
        name = run.name
    return re.sub(_DEVICE, "_", re.sub(r"[^\w.\-]", "_", name)[:60].strip(".")) or run.name


def _whole_records(log: bytes) -> bytes:
    """Without a last record that is still being written, or that a crash cut short."""
    end = 0
    while (following := end + 8 + int.from_bytes(log[end : end + 8], "little")) <= len(log):
        end = following
    return log[:end]


def _copy_logs(runs: Path, copied: dict[str, tuple[int, int]]) -> bool:
    """Bring the working folder's copies up to date, and say whether they only grew.

    `copied` keeps the time and the size of each source.
    """
    present, grew = set(), True
    for name, log in named_logs(runs).items():
        with suppress(FileNotFoundError):  # the run is being deleted
            stat, copy = log.stat(), Path(name, _LOG_FILE)
            if copied.get(name) != (state := (stat.st_mtime_ns, stat.st_size)):
                records = _whole_records(log.read_bytes())
                grew &= name not in copied or records.startswith(copy.read_bytes())
                copy.parent.mkdir(exist_ok=True)
                copy.write_bytes(records)
                copied[name] = state
            present.add(name)
    for name in copied.keys() - present:
        shutil.rmtree(name)
        del copied[name]
        grew = False
    return grew


def _or_empty(read: Callable[..., Any], *args: Any) -> Any:
    """An open page goes on asking for a run that is gone, and one failure would blank its chart."""
    try:
        return read(*args)
    except KeyError:
        return []


def _app(runs: Path) -> "Flask":
    from flask import Response, request
    from visualdl.server import api
    from visualdl.server.app import create_app
    from visualdl.server.args import ParseArgs
    from visualdl.server.data_manager import default_data_manager

    app = create_app(ParseArgs(logdir=["."], host=LOOPBACK, telemetry=False, component_tabs=_TABS))
    app.config["TRUSTED_HOSTS"] = [LOOPBACK, "localhost"]  # against DNS rebinding
    api.try_call = _or_empty  # VisualDL's own sleeps, retries, and calls an empty list an error
    copied: dict[str, tuple[int, int]] = {}
    lock, call = threading.Lock(), None

    def serve_api(method: str) -> Response:
        nonlocal call
        with lock:
            # VisualDL reads each log onwards and never forgets one, so after a resume has cut a
            # log back, or a run has gone, it must start afresh.
            if not _copy_logs(runs, copied) or call is None:
                default_data_manager.__init__()
                call = api.create_api_call(["."], "", cache_timeout=1)
            data, mimetype, headers = call(method, request.args)
        return Response(data, mimetype=mimetype, headers=headers)

    app.view_functions["serve_api"] = serve_api
    return app


def _serve(listener: socket.socket, runs: Path) -> None:
    from werkzeug.serving import make_server

    port = listener.getsockname()[1]
    server = make_server(LOOPBACK, port, _app(runs), threaded=True, fd=listener.fileno())
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it prints a line for every request
    logging.getLogger("vdl_logger").disabled = True  # and this, for each score that a run lacks
    # VisualDL would die of Ctrl-C with the copies left behind.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print(f"VisualDL is at {address(listener)} (Ctrl-C stops it)", flush=True)
        server.serve_forever()
