"""A connection between the machines' supervisors, which carries one thing: how a run ended.

Paddle does not tell one machine that another has failed, and NCCL would wait for half an hour.
The first machine listens on the port after `runtime.master`'s, until all have joined.
"""

import select
import socket
import time
from contextlib import suppress

from ...core.errors import Interrupted, UserError
from ..config import RuntimeParams

_JOIN_SECONDS = 600
_DONE, _STOPPED, _FAILED = b"D", b"S", b"F"


class Watchdog:
    """With one machine it opens nothing and never has news."""

    def __init__(self, runtime: RuntimeParams) -> None:
        self._peers: list[socket.socket] = []
        self.own_address, self.master_address = "127.0.0.1", ("127.0.0.1", 0)
        if runtime.nodes == 1 or runtime.master is None:
            return
        host, port = runtime.master.split(":")
        address = (host, int(port) + 1)
        print(f"Waiting for {runtime.nodes} machines to meet at {runtime.master}.", flush=True)
        try:
            self._peers = (
                [_connect(address)] if runtime.node_rank else _accept(address, runtime.nodes - 1)
            )
        except OSError as error:
            raise UserError(
                f"runtime.master: the machines did not meet at {host}:{address[1]} ({error}). It "
                "must be an address of the machine with node_rank 0 that the others can reach."
            ) from None
        self.own_address = self._peers[0].getsockname()[0]
        self.master_address = (socket.gethostbyname(host), int(port))
        for peer in self._peers:
            _notice_silence(peer)

    def announce(self, failure: UserError | None) -> None:
        kind = _DONE
        if failure is not None:
            kind = _STOPPED if isinstance(failure, Interrupted) else _FAILED
        for peer in self._peers:
            with suppress(OSError):
                peer.sendall(kind + str(failure or "").encode())

    def news(self, wait: float = 0.0) -> UserError | None:
        """Another machine's failure, if there has been one."""
        if not self._peers:
            return None
        for peer in select.select(self._peers, [], [], wait)[0]:
            try:
                data = peer.recv(1 << 16)
            except OSError:
                data = b""
            self._peers.remove(peer)
            peer.close()
            text = data[1:].decode(errors="replace")
            if data[:1] == _STOPPED:
                return Interrupted(text)
            if data[:1] != _DONE:
                return UserError(f"On another machine: {text or 'the run was killed or cut off.'}")
        return None

    def close(self) -> None:
        for peer in self._peers:
            peer.close()


def _accept(address: tuple[str, int], count: int) -> list[socket.socket]:
    with socket.create_server(address) as server:
        server.settimeout(_JOIN_SECONDS)
        return [server.accept()[0] for _ in range(count)]


def _connect(address: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + _JOIN_SECONDS
    while True:
        try:
            return socket.create_connection(address, timeout=10)
        except (ConnectionRefusedError, TimeoutError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def _notice_silence(peer: socket.socket) -> None:
    """A machine that loses power closes nothing, so probe it: the kernel gives up in 20 s."""
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 5), ("TCP_KEEPINTVL", 3), ("TCP_KEEPCNT", 5)):
        if hasattr(socket, option):
            peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
