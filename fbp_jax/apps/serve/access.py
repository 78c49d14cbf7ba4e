"""Keeping other web sites out: a visitor's browser must not let them read the page or post to it."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # An address may hold a token.
    "Cache-Control": "no-store",
}


class SameSiteOnly:
    """Middleware that checks `Host` and `Origin`, and adds the headers that confine the page to this server."""

    def __init__(self, app: ASGIApp, names: Iterable[str]) -> None:
        """`names` are this machine's on a network. Without any, only loopback is answered."""
        self._app, self._names = app, {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else ""
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> str:
        host = headers.get("host", "")
        if not self._is_ours(host):
            return "This server does not go by that name. Use the link that fbp serve printed."
        return "" if headers.get("origin") in (None, f"http://{host}") else "Requests from other sites are refused."

    def _is_ours(self, host: str) -> bool:
        """Another site can point its own name at this machine, but it cannot own a bare IP address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in ("localhost", *self._names) or ipaddress.ip_address(name).is_loopback or bool(self._names)
        except ValueError:
            return False
