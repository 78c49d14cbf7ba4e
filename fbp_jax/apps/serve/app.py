"""The screens, put together as one web application."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from fbp_jax.apps.serve.access import SameSiteOnly
from fbp_jax.apps.serve.web import Screen
from fbp_jax.core.errors import FbpError

log = logging.getLogger("fbp_jax")


def build_app(sites: Mapping[str, Sequence[Screen]], names: Iterable[str] = ()) -> Starlette:
    """Each of the `sites` lies under its own prefix: "" or "/TOKEN". It has no route to any screen but its own."""
    return Starlette(
        routes=[Mount(prefix, _site(screens)) for prefix, screens in sites.items()],
        middleware=[Middleware(SameSiteOnly, names=names)],
        exception_handlers={404: _unknown_link},
    )


def _site(screens: Sequence[Screen]) -> Starlette:
    site = Starlette(
        routes=[
            Route("/", lambda _: RedirectResponse(screens[0].name)),
            Mount("/static", StaticFiles(packages=[("fbp_jax.apps.serve", "static")])),
            *(route for screen in screens for route in screen.routes()),
        ],
        exception_handlers={FbpError: _failed, OSError: _failed, ClientDisconnect: lambda *_: Response(None, 400)},
    )
    site.state.menu = [screen.name for screen in screens]
    return site


def _unknown_link(request: Request, error: Exception) -> Response:
    return PlainTextResponse("This link is not in use. fbp serve prints new links each time it starts.", 404)


def _failed(request: Request, error: Exception) -> Response:
    """A full disk or a spoiled file. The message may hold a path, so a rater is not shown it."""
    log.error("error: %s", error)
    for_raters = request.app.state.menu == ["rate"]
    text = "The server could not use its file of votes. Its terminal says why." if for_raters else str(error)
    return PlainTextResponse(text.encode(errors="backslashreplace"), 500)
