"""Starting the training processes, and ending all of them when one fails. No Paddle."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from ..core.errors import Interrupted, UserError
from ..core.files import scratch_folder
from ..core.places import is_installed
from ..runtime.config import RuntimeParams
from ..runtime.stopping import StopRequest
from .launcher import interface_of, launcher_command
from .watchdog import Watchdog
from .worker import FOLDER_VARIABLE, MEMORY_VARIABLE, PARENT_VARIABLE, die_with_parent

Process = subprocess.Popen[bytes]


def supervise(module: str, payload: str, count: int, runtime: RuntimeParams) -> None:
    """Run `count` workers of `module` on this machine, and raise the first failure's cause."""
    if os.name != "posix":
        raise UserError("params.yaml: train.processes: several do not run on Windows. Set it to 1.")
    stop = StopRequest()
    with ExitStack() as stack:
        watchdog = stack.enter_context(closing(Watchdog(runtime)))
        folder = stack.enter_context(scratch_folder(Path(tempfile.gettempdir())))
        (folder / "payload").write_text(payload, "utf-8")
        stack.enter_context(stop.deferred())
        if runtime.nodes == 1:
            processes = _start_here(module, folder, count, stack)
        else:
            processes = [
                _start(*launcher_command(module, folder, count, runtime, watchdog), folder)
            ]
        stack.callback(_kill, processes)
        try:
            _watch(processes, folder, stop, watchdog)
        except UserError as error:
            watchdog.announce(error)
            raise
        watchdog.announce(None)
    if runtime.node_rank:
        print("Training is done. Its outputs are on the first machine.")


def _start(command: list[str], variables: dict[str, str], folder: Path) -> Process:
    # The workers must import this very code, which in a clone need not be installed.
    home = Path(sys.modules[__name__.partition(".")[0]].__path__[0]).parent
    path = filter(None, [None if is_installed(home) else str(home), os.getenv("PYTHONPATH")])
    environment = variables | {
        FOLDER_VARIABLE: str(folder),
        PARENT_VARIABLE: str(os.getpid()),
        "PYTHONPATH": os.pathsep.join(path),
    }
    environment.pop("DVC_STAGE", None)  # the supervisor watches dvc for them
    return subprocess.Popen(
        [sys.executable, "-m", *command],
        env=environment,
        start_new_session=True,  # they do not get Ctrl-C; the supervisor passes the request on
        preexec_fn=die_with_parent,
        pass_fds=[int(variables[MEMORY_VARIABLE])] if MEMORY_VARIABLE in variables else [],
    )


def _start_here(module: str, folder: Path, count: int, stack: ExitStack) -> list[Process]:
    """One machine needs no launcher: these variables are all that Paddle's engine reads."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = dict(os.environ) | {
        "PADDLE_MASTER": address,
        "PADDLE_CURRENT_ENDPOINT": address,
        "PADDLE_TRAINER_ENDPOINTS": ",".join([address] * count),
        "PADDLE_TRAINERS_NUM": str(count),
        "PADDLE_LOCAL_SIZE": str(count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": address.split(":")[1],
        "GLOO_SOCKET_IFNAME": interface_of("127.0.0.1"),
        "NCCL_SOCKET_IFNAME": interface_of("127.0.0.1"),
    }
    if hasattr(os, "memfd_create"):  # it has no name, so nothing is left however they end
        memory = os.memfd_create("oarlock")
        stack.callback(os.close, memory)
        shared[MEMORY_VARIABLE] = str(memory)
    ranks = ("PADDLE_TRAINER_ID", "PADDLE_LOCAL_RANK")
    return [_start([module], shared | dict.fromkeys(ranks, str(n)), folder) for n in range(count)]


def _watch(processes: list[Process], folder: Path, stop: StopRequest, watchdog: Watchdog) -> None:
    while True:
        codes = [process.poll() for process in processes]
        if any(codes) or any(folder.glob("failure-*")):
            # A failure elsewhere shows here as a broken connection, so wait a moment for its cause.
            raise watchdog.news(wait=1.0) or _cause(processes, folder)
        if None not in codes:
            return
        if news := watchdog.news():
            raise news
        if stop.is_set():
            if not (folder / "started").exists():
                raise Interrupted("Stopped before training began.")
            (folder / "stop").touch()
        time.sleep(0.05)


def _cause(processes: list[Process], folder: Path) -> UserError:
    """The first thing that went wrong. What the other workers saw follows from it."""
    time.sleep(0.1)  # a killed process's peers can notice before its parent does
    for rank, process in enumerate(processes):
        if (code := process.poll()) and code < 0:
            hint = " That often means that the machine ran out of memory." if code == -9 else ""
            return UserError(
                f"Process {rank} was ended by {signal.Signals(-code).name}.{hint} "
                "Run the same command again to carry on from the last checkpoint."
            )
    for failure in sorted(folder.glob("failure-*")):
        kind = Interrupted if failure.suffix == ".stopped" else UserError
        return kind(failure.read_text("utf-8"))
    return UserError("A training process ended without saying why. See its output above.")


def _kill(processes: list[Process]) -> None:
    family: list[psutil.Process] = []
    for process in processes:
        if process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family += psutil.Process(process.pid).children(recursive=True)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
