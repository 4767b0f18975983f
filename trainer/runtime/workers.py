"""A stage's worker processes, and the supervisor that ends all of them when one fails. No Paddle.

Supervisor and workers share a private folder. It holds `started` once the loop runs, `stop` once
the supervisor wants it to end, and a `failure-*` file for each worker that failed.
"""

import ctypes
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import psutil

from ..core.errors import Interrupted, UserError, explain
from ..core.files import scratch_folder
from ..core.paths import is_installed
from .config import RuntimeParams
from .rendezvous import Rendezvous, meet
from .stopping import StopRequest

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
        environment, inherited = _environment(runtime, count, meeting, folder), []
        if runtime.nodes == 1 and hasattr(os, "memfd_create"):
            inherited = [os.memfd_create("oarlock")]  # nameless: nothing is left however they end
            stack.callback(os.close, *inherited)
            environment[MEMORY_VARIABLE] = str(*inherited)
        command, processes = [sys.executable, "-m", module], list[Popen]()
        for local in range(count):
            rank = runtime.node_rank * count + local
            own = environment | {"PADDLE_TRAINER_ID": str(rank), "PADDLE_LOCAL_RANK": str(local)}
            # In sessions of their own they do not get Ctrl-C; the supervisor passes the request on.
            processes.append(Popen(command, env=own, pass_fds=inherited, start_new_session=True))
        for ending in (Popen.wait, Popen.kill):  # on the way out, all are killed and then awaited
            for process in processes:
                stack.callback(ending, process)
        try:
            _watch(processes, folder, stop, meeting)
        except UserError as error:
            meeting.announce(error)
            raise
        meeting.announce(None)
    if runtime.node_rank:
        print("Training is done. Its outputs are on the first machine.")


def _environment(
    runtime: RuntimeParams, count: int, meeting: Rendezvous, folder: Path
) -> dict[str, str]:
    """The workers', with the variables that Paddle's engine reads.

    Paddle's launcher would set those too, but it listens on every interface, and writes the
    environment, secrets included, to disk.
    """
    address, world_size = f"{meeting.host}:{meeting.port}", count * runtime.nodes
    # The workers must import this very code, which in a clone need not be installed.
    home = Path(sys.modules[__name__.partition(".")[0]].__path__[0]).parent
    path = filter(None, [None if is_installed(home) else str(home), os.getenv("PYTHONPATH")])
    variables = os.environ | {
        "PADDLE_MASTER": address,
        "PADDLE_CURRENT_ENDPOINT": address,
        "PADDLE_TRAINER_ENDPOINTS": ",".join([address] * world_size),
        "PADDLE_TRAINERS_NUM": str(world_size),
        "PADDLE_LOCAL_SIZE": str(count),
        "MASTER_ADDR": meeting.host,
        "MASTER_PORT": str(meeting.port),
        "PYTHONPATH": os.pathsep.join(path),
        FOLDER_VARIABLE: str(folder),
        PARENT_VARIABLE: str(os.getpid()),
    }
    variables.pop("DVC_STAGE", None)  # the supervisor watches dvc for them
    interfaces = {one.address: name for name, own in psutil.net_if_addrs().items() for one in own}
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if runtime.nodes == 1 or name not in variables:
            variables[name] = interfaces.get(meeting.own_address, "")
    return variables


def _watch(processes: list[Popen], folder: Path, stop: StopRequest, meeting: Rendezvous) -> None:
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


def _cause(processes: list[Popen], folder: Path) -> UserError:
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


class Assignment(NamedTuple):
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
        payload = (folder / "payload").read_text("utf-8")
        yield Assignment(payload, StopRequest(folder), folder, *local)
    except BaseException as error:
        code = 1
        message = explain(error) or f"Process {rank} failed.\n{traceback.format_exc()}"
        kind = "stopped" if isinstance(error, Interrupted) else "error"
        draft = folder / f"draft-{rank}"
        draft.write_text(message, "utf-8", "backslashreplace")
        draft.rename(folder / f"failure-{time.time_ns()}.{kind}")
    sys.stdout.flush()
    os._exit(code)  # a normal exit can hang while Paddle waits for peers that are gone
