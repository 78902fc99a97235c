"""What every request passes through: who may ask, how a fault is answered, and the counting.

A server on loopback is still within reach of any web page that its user opens. So without a token
it answers only under its own names, and only to its own page.
"""

import hmac
import ipaddress
from collections.abc import Collection
from functools import lru_cache
from time import perf_counter
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rung.core.errors import RungError
from rung.core.progress import logger
from rung.serving.http.bodies import as_response
from rung.serving.http.gauges import Gauges
from rung.serving.refusals import Refusal
from rung.settings.serving import TOKEN, Serving

OPEN = ("/", "/health")
"""These tell nothing of the run to a caller without the token."""


def is_loopback(host: str) -> bool:
    """Whether ``host`` is ``localhost`` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(64)
def _name_of(address: bytes) -> str:
    try:
        return urlsplit(f"//{address.decode('latin-1')}").hostname or ""
    except ValueError:
        return ""


class Middleware:
    """ASGI middleware that checks the token, host and origin, maps errors, and counts requests."""

    def __init__(
        self, app: ASGIApp, routes: Collection[str], limits: Serving, token: str, gauges: Gauges
    ) -> None:
        self.app, self.routes, self.token, self.gauges = app, routes, token.encode(), gauges
        self.local = is_loopback(limits.host)
        self.names = {"localhost", limits.host.lower(), *map(str.lower, limits.allow_host)}
        self.in_flight = 0
        gauges.in_flight.set_function(lambda: self.in_flight)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, status = perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self.in_flight += 1
        try:
            self._admit(scope)
            await self.app(scope, receive, noting)
        except Exception as error:
            if status:
                raise
            await _answer(error)(scope, receive, noting)
        finally:
            self.in_flight -= 1
            route = scope["path"] if scope["path"] in self.routes else "other"
            self.gauges.requests(route, status).inc()
            self.gauges.seconds(route).observe(perf_counter() - began)
        return None

    def _admit(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if self.token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            trusted = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self.token)
            scope["trusted"] = trusted
            if not (trusted or scope["path"] in OPEN):
                raise Refusal(401, f"Send the server's {TOKEN} as 'Authorization: Bearer ...'.")
            return
        scope["trusted"], host = True, headers.get(b"host", b"localhost")
        if self.local and not ((name := _name_of(host)) in self.names or is_loopback(name)):
            raise Refusal(
                403,
                "The server does not go by this name. Behind a proxy, give it --allow-host NAME.",
            )
        origin = headers.get(b"origin", b"//" + host).partition(b"//")[2]
        if origin != host and _name_of(origin) not in self.names - {"localhost", _name_of(host)}:
            raise Refusal(403, f"Another site's page may not call a server that has no {TOKEN}.")


def _answer(error: Exception) -> Response:
    if not isinstance(error, RungError):
        logger.error("A request met a bug in rung.", exc_info=error)
        return as_response({"detail": "This is a bug in rung. The server's output has more."}, 500)
    status = error.status if isinstance(error, Refusal) else 422
    response = as_response({"detail": str(error)}, status)
    response.headers.update(
        {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})
    )
    return response
