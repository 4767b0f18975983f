"""Joining several machines through `paddle.distributed.launch`.

The launcher writes its whole environment, secrets included, into its log folder. So it is given a
bare one, and it runs this file as each worker's script, which takes the real environment from the
supervisor's memory and then becomes the worker.
"""

import os
import sys
from pathlib import Path

import psutil

from ..runtime.config import RuntimeParams
from .watchdog import Watchdog
from .worker import FOLDER_VARIABLE, PARENT_VARIABLE

_PASSED = ("PATH", "HOME", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "PORT_RANGE")


def interface_of(address: str) -> str:
    """The name of the network interface that has this address; blank where none has."""
    found = psutil.net_if_addrs().items()
    return next((name for name, own in found if any(a.address == address for a in own)), "")


def launcher_command(
    module: str, folder: Path, count: int, runtime: RuntimeParams, watchdog: Watchdog
) -> tuple[list[str], dict[str, str]]:
    """The launcher's arguments, after `python -m`, and its environment."""
    options = {
        "master": f"{watchdog.master_address}:{str(runtime.master).split(':')[1]}",
        "host": watchdog.own_address,  # or else it looks up the host's name, which may not route
        "nnodes": runtime.nodes,
        "rank": runtime.node_rank,
        "nproc_per_node": count,
        "log_dir": folder / "launcher",
        "log_level": "ERROR",
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    environment = {name: os.environ[name] for name in _PASSED if name in os.environ}
    environment |= {"PYTHONWARNINGS": "ignore", "GLOG_minloglevel": "2"}
    if interface := os.environ.get("GLOO_SOCKET_IFNAME", interface_of(watchdog.own_address)):
        environment["GLOO_SOCKET_IFNAME"] = interface
    script = folder / "start_worker.py"
    script.write_text(f"from {__name__} import become_worker\n\nbecome_worker({module!r})\n")
    return ["paddle.distributed.launch", *arguments, str(script)], environment


def become_worker(module: str) -> None:
    environment = psutil.Process(int(os.environ[PARENT_VARIABLE])).environ() | dict(os.environ)
    environment[PARENT_VARIABLE] = str(os.getppid())
    for name in ("DVC_STAGE", "PADDLE_BACKUP_ENV_PATH", "PYTHONWARNINGS"):
        environment.pop(name, None)
    for copy in (Path(os.environ[FOLDER_VARIABLE]) / "launcher").iterdir():
        if not copy.name.startswith("workerlog"):
            copy.unlink(missing_ok=True)
    os.execve(sys.executable, [sys.executable, "-u", "-m", module], environment)
