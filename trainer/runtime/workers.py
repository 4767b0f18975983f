"""A stage's worker processes, and the supervisor that ends all of them when one fails. No Paddle.

Supervisor and workers share a private folder. It holds `started` once the loop runs, `stop` once
the supervisor wants it to end, and a `failure-*` file for each worker that failed.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..core.errors import Interrupted, UserError, explain
from ..core.files import scratch_folder
from ..core.paths import is_installed
from .config import RuntimeParams
from .rendezvous import Rendezvous, meet
from .stopping import StopRequest

Process = subprocess.Popen[bytes]
FOLDER_VARIABLE = "OARLOCK_WORKERS_FOLDER"
PARENT_VARIABLE = "OARLOCK_PARENT"
MEMORY_VARIABLE = "OARLOCK_SHARED_MEMORY"
_PR_SET_PDEATHSIG = 1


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


class _SupervisedStop(StopRequest):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    @contextmanager
    def deferred(self) -> Iterator[None]:
        with super().deferred():
            (self._folder / "started").touch()
            yield

    def is_set(self) -> bool:
        return super().is_set() or (self._folder / "stop").exists()


@dataclass(frozen=True)
class Assignment:
    payload: str
    stop: StopRequest
    folder: Path
    local_rank: int
    local_size: int


@contextmanager
def working() -> Iterator[Assignment]:
    """Encloses a worker's whole life. A failure goes to the supervisor, which shows only one."""
    if sys.platform == "linux":  # end with the supervisor, even after `kill -9`
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(os.environ[PARENT_VARIABLE]):  # it has ended already
        os._exit(1)
    folder = Path(os.environ[FOLDER_VARIABLE])
    local = (int(os.environ[f"PADDLE_LOCAL_{key}"]) for key in ("RANK", "SIZE"))
    code, rank = 0, os.environ["PADDLE_TRAINER_ID"]
    if rank != "0":  # or every note would be shown once for each process
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    try:
        yield Assignment(
            (folder / "payload").read_text("utf-8"), _SupervisedStop(folder), folder, *local
        )
    except BaseException as error:
        code = 1
        message = explain(error) or f"Process {rank} failed.\n{traceback.format_exc()}"
        kind = "stopped" if isinstance(error, Interrupted) else "error"
        draft = folder / f"draft-{rank}"
        draft.write_text(message, "utf-8", "backslashreplace")
        draft.rename(folder / f"failure-{time.time_ns()}.{kind}")
    sys.stdout.flush()
    os._exit(code)  # a normal exit can hang while Paddle waits for peers that are gone
