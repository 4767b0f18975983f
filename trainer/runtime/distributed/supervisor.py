"""Starting a stage's worker processes, and ending all of them when one fails. No Paddle."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from ...core.errors import Interrupted, UserError
from ...core.files import scratch_folder
from ...core.paths import is_installed
from ..config import RuntimeParams
from ..stopping import StopRequest
from .rendezvous import Rendezvous, meet
from .worker import FOLDER_VARIABLE, MEMORY_VARIABLE, PARENT_VARIABLE

Process = subprocess.Popen[bytes]


def supervise(module: str, payload: str, count: int, runtime: RuntimeParams) -> None:
    """Run `count` workers of `module` on this machine, and raise the first failure's cause."""
    if os.name != "posix":
        raise UserError("params.yaml: train.processes: several do not run on Windows. Set it to 1.")
    stop = StopRequest()
    with ExitStack() as stack:
        meeting = stack.enter_context(meet(runtime))
        folder = stack.enter_context(scratch_folder(Path(tempfile.gettempdir())))
        (folder / "payload").write_text(payload, "utf-8")
        stack.enter_context(stop.deferred())
        variables = _paddle_variables(runtime, count, meeting)
        if runtime.nodes == 1 and hasattr(os, "memfd_create"):
            memory = os.memfd_create("oarlock")  # nameless, so nothing is left however they end
            stack.callback(os.close, memory)
            variables[MEMORY_VARIABLE] = str(memory)
        processes = [
            _start(module, folder, variables, runtime.node_rank * count + n, n)
            for n in range(count)
        ]
        stack.callback(_kill, processes)
        try:
            _watch(processes, folder, stop, meeting)
        except UserError as error:
            meeting.announce(error)
            raise
        meeting.announce(None)
    if runtime.node_rank:
        print("Training is done. Its outputs are on the first machine.")


def _paddle_variables(runtime: RuntimeParams, count: int, meeting: Rendezvous) -> dict[str, str]:
    """The variables that Paddle's engine reads.

    Paddle's launcher would set these too, but it listens on every interface, and writes the
    environment, secrets included, to disk.
    """
    address, world_size = f"{meeting.host}:{meeting.port}", count * runtime.nodes
    variables = {
        "PADDLE_MASTER": address,
        "PADDLE_CURRENT_ENDPOINT": address,
        "PADDLE_TRAINER_ENDPOINTS": ",".join([address] * world_size),
        "PADDLE_TRAINERS_NUM": str(world_size),
        "PADDLE_LOCAL_SIZE": str(count),
        "MASTER_ADDR": meeting.host,
        "MASTER_PORT": str(meeting.port),
    }
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if runtime.nodes == 1 or name not in os.environ:
            variables[name] = _interface_of(meeting.own_address)
    return variables


def _interface_of(address: str) -> str:
    """The name of the network interface that has this address; blank where none has."""
    found = psutil.net_if_addrs().items()
    return next((name for name, own in found if any(a.address == address for a in own)), "")


def _start(
    module: str, folder: Path, variables: dict[str, str], rank: int, local_rank: int
) -> Process:
    # The workers must import this very code, which in a clone need not be installed.
    home = Path(sys.modules[__name__.partition(".")[0]].__path__[0]).parent
    path = filter(None, [None if is_installed(home) else str(home), os.getenv("PYTHONPATH")])
    environment = {**os.environ, **variables} | {
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_LOCAL_RANK": str(local_rank),
        FOLDER_VARIABLE: str(folder),
        PARENT_VARIABLE: str(os.getpid()),
        "PYTHONPATH": os.pathsep.join(path),
    }
    environment.pop("DVC_STAGE", None)  # the supervisor watches dvc for them
    return subprocess.Popen(
        [sys.executable, "-m", module],
        env=environment,
        start_new_session=True,  # they do not get Ctrl-C; the supervisor passes the request on
        pass_fds=[int(variables[MEMORY_VARIABLE])] if MEMORY_VARIABLE in variables else [],
    )


def _watch(processes: list[Process], folder: Path, stop: StopRequest, meeting: Rendezvous) -> None:
    while True:
        codes = [process.poll() for process in processes]
        if any(codes) or any(folder.glob("failure-*")):
            # A failure elsewhere shows here as a broken connection, so wait a moment for its cause.
            raise meeting.failure_elsewhere(wait=1.0) or _cause(processes, folder)
        if None not in codes:
            return
        if failure := meeting.failure_elsewhere():
            raise failure
        if stop.is_set():
            if not (folder / "started").exists():
                raise Interrupted("Stopped.")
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
                "Run the same command again. Training carries on from its last checkpoint."
            )
    for failure in sorted(folder.glob("failure-*")):
        kind = Interrupted if failure.suffix == ".stopped" else UserError
        return kind(failure.read_text("utf-8"))
    return UserError("A worker process ended without saying why. See its output above.")


def _kill(processes: list[Process]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
