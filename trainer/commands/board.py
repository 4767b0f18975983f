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
from functools import partial
from pathlib import Path

import click

from ..core.errors import UserError
from ..core.files import scratch_folder
from ..core.paths import find_project

_HOST = "127.0.0.1"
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
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise UserError(f"Port {port}: {reason}. Choose another with --port.") from None
    # VisualDL names a run by its path, so it is shown copies with better names. Links would need
    # an administrator on Windows.
    with listener, scratch_folder(Path(tempfile.gettempdir())) as copies:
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


def _copy_logs(runs: Path, copied: dict[str, os.stat_result]) -> None:
    """Bring the working folder's copies up to date. `copied` keeps the state of each source."""
    logs = named_logs(runs)
    for name in copied.keys() - logs.keys():
        shutil.rmtree(name, ignore_errors=True)
        del copied[name]
    for name, log in logs.items():
        now, before = log.stat(), copied.get(name)
        if not before or (before.st_mtime_ns, before.st_size) != (now.st_mtime_ns, now.st_size):
            Path(name).mkdir(exist_ok=True)
            shutil.copyfile(log, Path(name, _LOG_FILE))  # all of it: a resume cuts a log back
            copied[name] = now


def _serve(listener: socket.socket, runs: Path) -> None:
    from visualdl.server.app import create_app
    from visualdl.server.args import ParseArgs
    from werkzeug.serving import make_server

    refresh = partial(_copy_logs, runs, {})
    refresh()
    port = listener.getsockname()[1]
    app = create_app(
        ParseArgs(logdir=["."], host=_HOST, port=port, telemetry=False, cache_timeout=5)
    )
    app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]  # or a web page could read it by rebinding
    app.before_request(refresh)  # runs that start later appear too
    for name in ("werkzeug", "vdl_logger"):  # each prints a line for every request
        logging.getLogger(name).setLevel(logging.ERROR)
    server = make_server(_HOST, port, app, fd=listener.fileno())
    # VisualDL would die of Ctrl-C with the copies left behind.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"VisualDL is at http://{_HOST}:{port}/ (Ctrl-C stops it)", flush=True)
    while not stop.wait(0.2):  # wakes, because the signal may reach another thread
        pass
