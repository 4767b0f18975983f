"""Running a web app under uvicorn, so that only its user's own programs and pages reach it."""

import hmac
import ipaddress
import signal
import socket
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import uvicorn
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..core.errors import UserError

LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 25  # Kubernetes kills a pod 30 seconds after SIGTERM


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Guard:
    """Wraps an app. The token comes as `Authorization: Bearer TOKEN`, or as `?token=TOKEN`."""

    app: ASGIApp
    token: str | None
    loopback: bool = True  # whether it listens there, so that any other Host is DNS rebinding
    public: Collection[str] = ()  # paths that need no token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] != "lifespan" else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> JSONResponse | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        name, _, port = host.rpartition(":")
        if self.loopback and not is_loopback(name if port.isdecimal() else host):
            return JSONResponse({"error": f"The Host must be localhost or {LOOPBACK}."}, 403)
        if origin is not None and origin.partition("://")[2] != host:
            return JSONResponse({"error": "A page of another site may not call this server."}, 403)
        if self.token is None or request.scope["path"] in self.public:
            return None
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            given = request.query_params.get("token", "")
        if hmac.compare_digest(given.encode(), self.token.encode()):
            return None
        error = "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
        return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    """Port 0 picks one. Connections wait from now on, so the address may be printed at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise UserError(f"{host}, port {port}: {reason}.", hint="Choose another --port.") from None
    # asyncio leaves it off for a socket that it is handed, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def web_server(app: ASGIApp) -> uvicorn.Server:
    """It keeps no access log, which would hold tokens."""
    quiet: dict[str, Any] = {"log_level": "warning", "access_log": False, "ws": "none"}
    return uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=_GRACE_SECONDS, **quiet))


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM, finish the requests in hand, and return."""
    server = web_server(app)
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
        signal.signal(number, server.handle_exit)
    server.run([listener])
