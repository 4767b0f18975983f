"""VisualDL over all runs, for this machine only."""

import json
import logging
import os
import re
import signal
import socket
import tempfile
import threading
from collections import Counter
from pathlib import Path

from ..core.errors import UserError

_HOST = "127.0.0.1"
_LOG_FILE = "vdlrecords.oarlock.log"


def serve_runs(runs: Path, port: int) -> None:
    """Serve until Ctrl-C, and end the process."""
    if not named_logs(runs):
        raise UserError(f"{runs} has no runs yet. Train with `dvc repro` or `dvc exp run` first.")
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Port {port}: {reason}. Choose another with --port.") from None
    # VisualDL names a run by its path, so it is shown a folder of links with better names.
    with listener, tempfile.TemporaryDirectory() as links:
        os.chdir(links)
        _serve(listener, runs)
    os._exit(0)  # VisualDL has a thread that never ends, for which Python would wait


def named_logs(runs: Path) -> dict[str, Path]:
    """Each run's log, by its experiment's name. A name that may repeat has the run's added."""
    names = {log: _experiment(log.parent) for log in sorted(runs.glob(f"*/{_LOG_FILE}"))}
    uses = Counter([*names.values(), "workspace"])
    return {
        name if uses[name] == 1 else f"{name}-{log.parent.name}": log for log, name in names.items()
    }


def _experiment(run: Path) -> str:
    try:
        name = str(json.loads((run / "run.json").read_bytes())["name"])
    except (OSError, ValueError, KeyError, TypeError):
        name = run.name
    return re.sub(r"[^\w.\-]", "_", name).lstrip(".")[:60] or run.name


def _link(runs: Path) -> None:
    wanted = {Path(name) / _LOG_FILE: log for name, log in named_logs(runs).items()}
    for link in Path().glob(f"*/{_LOG_FILE}"):
        if wanted.get(link) != link.readlink():
            link.unlink()
    for link, log in wanted.items():
        if not link.is_symlink():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(log)


def _serve(listener: socket.socket, runs: Path) -> None:
    from visualdl.server.app import create_app
    from visualdl.server.args import ParseArgs
    from werkzeug.serving import make_server

    _link(runs)
    port = listener.getsockname()[1]
    app = create_app(
        ParseArgs(logdir=["."], host=_HOST, port=port, telemetry=False, cache_timeout=5)
    )
    app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]  # or a web page could read it by rebinding
    app.before_request(lambda: _link(runs))  # runs that start later appear too
    for name in ("werkzeug", "vdl_logger"):  # each prints a line for every request
        logging.getLogger(name).setLevel(logging.ERROR)
    server = make_server(_HOST, port, app, fd=listener.fileno())
    # VisualDL would die of Ctrl-C with the links left behind.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"VisualDL is at http://{_HOST}:{port}/ (Ctrl-C stops it)", flush=True)
    while not stop.wait(0.2):  # wakes, because the signal may reach another thread
        pass
