"""Where a run's processes and machines find each other: one port on the first machine. No Paddle.

Paddle's own TCPStore listens on every interface, whatever host it is given (`TCPServer::create` in
its tcp_store.cc). This store answers the same requests, on one address.

Each other machine's supervisor also connects to it, and the connection then carries how the run
ended. Paddle does not tell one machine that another has failed, and NCCL would wait half an hour.
"""

import queue
import select
import socket
import socketserver
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from ..core.errors import Interrupted, UserError
from .config import RuntimeParams

_JOIN_SECONDS = 600
# A machine that loses power closes nothing, so it is probed: the kernel gives up in 20 s.
_PROBES = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5}
_DONE, _STOPPED, _FAILED = b"D", b"S", b"F"
_JOIN = -1  # a supervisor's command, which Paddle never sends
_ADD, _GET, _CHECK, _SET, _WAIT = range(5)  # `Command` in tcp_store.h
_STOP_WAIT, _READY, _NOT_READY = (struct.pack("i", reply) for reply in (1, 2, 3))  # `ReplyType`
_MOST_BYTES = 1 << 20  # of a key or a value; those of gloo and NCCL are a few hundred


@dataclass(frozen=True)
class Rendezvous:
    host: str
    port: int
    own_address: str  # this machine's, on the interface that reaches the others
    peers: list[socket.socket]  # to other machines' supervisors

    def announce(self, failure: UserError | None) -> None:
        kind = _STOPPED if isinstance(failure, Interrupted) else _FAILED if failure else _DONE
        for peer in self.peers:
            with suppress(OSError):
                peer.sendall(kind + str(failure or "").encode())

    def failure_elsewhere(self, wait: float = 0.0) -> UserError | None:
        for peer in select.select(self.peers, [], [], wait)[0] if self.peers else []:
            self.peers.remove(peer)
            data = b""
            with suppress(OSError):
                data = peer.recv(1 << 16)
            text = data[1:].decode(errors="replace")
            if data[:1] == _STOPPED:
                return Interrupted(text)
            if data[:1] != _DONE:
                return UserError(f"On another machine: {text or 'the run was killed or cut off.'}")
        return None


@contextmanager
def meet(runtime: RuntimeParams) -> Iterator[Rendezvous]:
    """Open the store and wait for the other machines, or join the first machine's."""
    host, port = "127.0.0.1", 0  # any free one
    if runtime.nodes > 1 and runtime.master:
        host, _, digits = runtime.master.partition(":")
        port = int(digits)
        print(f"Waiting for {runtime.nodes} machines to meet at {runtime.master}.", flush=True)
    with ExitStack() as stack:
        try:
            host = socket.gethostbyname(host)
            if runtime.node_rank:
                peers = [_join(host, port)]
            else:
                store = stack.enter_context(_Store((host, port)))
                threading.Thread(target=store.serve_forever, args=(0.05,), daemon=True).start()
                stack.callback(store.shutdown)
                port = store.server_address[1]
                peers = [store.joined.get(timeout=_JOIN_SECONDS) for _ in range(runtime.nodes - 1)]
        except (OSError, OverflowError, queue.Empty) as error:
            raise UserError(
                f"the machines did not meet at {host}:{port} ({str(error) or 'timed out'}).",
                key="runtime.master",
                hint="It must be a free port, at an address of the machine with node_rank 0 that "
                "the others can reach.",
            ) from None
        for peer in peers:
            stack.enter_context(peer).setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in _PROBES.keys() & vars(socket):
                peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _PROBES[option])
        yield Rendezvous(host, port, peers[0].getsockname()[0] if peers else host, peers)


def _join(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _JOIN_SECONDS
    while True:
        try:
            peer = socket.create_connection((host, port), timeout=10)
            peer.sendall(struct.pack("i", _JOIN))
            return peer
        except (ConnectionRefusedError, TimeoutError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


class _Store(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, _Connection)
        self.values: dict[bytes, bytes] = {}
        self.changed = threading.Condition()
        self.joined: queue.Queue[socket.socket] = queue.Queue()


class _Connection(socketserver.StreamRequestHandler):
    server: _Store
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(struct.error, OSError, KeyError, ValueError):  # it left, or is no worker
            while (command := self._number("i")) != _JOIN:
                self.wfile.write(self._answer(command, self._bytes()))
            # Detached, or the server would close it on return.
            self.server.joined.put(socket.socket(fileno=self.request.detach()))

    def _answer(self, command: int, key: bytes) -> bytes:
        values, changed = self.server.values, self.server.changed
        amount = self._number("q") if command == _ADD else 0
        value = self._bytes() if command == _SET else b""
        with changed:
            if command == _GET:
                return struct.pack("N", len(values[key])) + values[key]
            if command == _CHECK:
                return _READY if key in values else _NOT_READY
            if command == _WAIT:
                changed.wait_for(lambda: key in values)
                return _STOP_WAIT
            changed.notify_all()
            if command == _SET:
                values[key] = value
                return b""
            values[key] = b"%d" % (int(values.get(key, 0)) + amount)
            return struct.pack("q", int(values[key]))

    def _number(self, kind: str) -> int:
        return int(struct.unpack(kind, self.rfile.read(struct.calcsize(kind)))[0])

    def _bytes(self) -> bytes:
        if (length := self._number("N")) > _MOST_BYTES:
            raise ValueError
        return self.rfile.read(length)
