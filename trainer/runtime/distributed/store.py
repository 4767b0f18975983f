"""The key-value store in which Paddle's processes find each other. No Paddle.

Paddle's own TCPStore listens on every interface, whatever host it is given (`TCPServer::create` in
its tcp_store.cc). This one answers the same requests, on one address.
"""

import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_ADD, _GET, _CHECK, _SET, _WAIT = range(5)  # `Command` in tcp_store.h
_STOP_WAIT, _READY, _NOT_READY = (struct.pack("i", reply) for reply in (1, 2, 3))  # `ReplyType`
_MOST_BYTES = 1 << 20  # of a key or a value; those of gloo and NCCL are a few hundred


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, _Connection)
        self.values: dict[bytes, bytes] = {}
        self.changed = threading.Condition()


class _Connection(socketserver.StreamRequestHandler):
    server: _Server
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(struct.error, OSError, KeyError, ValueError):  # it left, or is no worker
            while True:
                self.wfile.write(self._answer(self._number("i"), self._bytes()))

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


@contextmanager
def serving_store(host: str, port: int) -> Iterator[int]:
    """Yields the port, which with 0 is any free one."""
    with _Server((host, port)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
