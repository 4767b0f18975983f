"""Two machines' supervisors, on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from trainer.core.errors import Interrupted, UserError
from trainer.runtime.config import RuntimeParams
from trainer.runtime.rendezvous import meet


def machine(port, rank):
    return meet(RuntimeParams(nodes=2, node_rank=rank, master=f"127.0.0.1:{port}"))


@pytest.mark.parametrize(
    ("ending", "kind", "text"),
    [
        (UserError("No."), UserError, "On another machine: No."),
        (Interrupted("Stopped."), Interrupted, "Stopped."),
        (None, type(None), "None"),
    ],
)
@pytest.mark.parametrize("sender", [0, 1])
def test_a_machine_learns_how_the_others_run_ended(sender, ending, kind, text):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        both = list(pool.map(stack.enter_context, [machine(port, rank) for rank in (0, 1)]))
        assert both[1 - sender].failure_elsewhere() is None
        both[sender].announce(ending)
        found = both[1 - sender].failure_elsewhere(wait=10)
    assert (type(found), str(found)) == (kind, text)


def test_a_port_that_is_taken_is_refused_by_name():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(UserError, match=r"runtime\.master: .* a free port"),
        machine(taken.getsockname()[1], 0),
    ):
        pass
