"""Listening, and printing the links."""

import ipaddress
import secrets
import socket
from collections.abc import Sequence
from contextlib import ExitStack

import uvicorn

from fbp_jax.apps.serve.app import build_app
from fbp_jax.apps.serve.options import Options, open_screens
from fbp_jax.apps.serve.rate import RateScreen
from fbp_jax.apps.serve.web import Screen
from fbp_jax.core.errors import FbpError

_LOOPBACK = "127.0.0.1"


def serve(options: Options, host: str | None, port: int) -> None:
    """Run until interrupted. With a `host`, every screen lies behind a secret link."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host or _LOOPBACK, port))  # first, since training the demo takes a while
        screens = open_screens(options, stack)
        address, port = listener.getsockname()[:2]
        name = socket.gethostname() if ipaddress.ip_address(address).is_unspecified else host or _LOOPBACK
        sites = _secret_sites(screens) if host else {"Open": ("", screens)}
        for label, (prefix, _) in sites.items():
            print(f"{label}: http://{f'[{name}]' if ':' in name else name}:{port}{prefix}/")
        if host:
            print("Whoever has a link can use it, and the traffic is not encrypted. The links end with this server.")
        print("Press Ctrl+C to stop.", flush=True)
        names = [name, f"{name}.local", socket.getfqdn()] if host else []
        app = build_app(dict(sites.values()), names)
        # No access log, since an address holds a token or a photo's name.
        config = uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False, ws="none")
        uvicorn.Server(config).run([listener])


def _secret_sites(screens: Sequence[Screen]) -> dict[str, tuple[str, Sequence[Screen]]]:
    """For each kind of visitor, a secret prefix and the screens under it."""
    rate = [screen for screen in screens if isinstance(screen, RateScreen)]
    kinds: dict[str, Sequence[Screen]] = {"For you": screens if screens != rate else [], "For raters": rate}
    return {label: (f"/{secrets.token_urlsafe(16)}", own) for label, own in kinds.items() if own}


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise FbpError(f"--port must be from 0 to 65535, not {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # A name that cannot be encoded is a TypeError.
        raise FbpError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each small answer waits 40 ms.
    return listener
