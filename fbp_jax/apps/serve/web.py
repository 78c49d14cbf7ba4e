"""What the screens share: pages, photos and the bodies of requests."""

import functools
import io
import json
from collections.abc import Callable
from typing import Any, Protocol

import jinja2
from PIL import Image
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from fbp_jax.analysis import pages
from fbp_jax.data.images.photos import open_photo, with_detail

_MOST_JSON_BYTES = 16_384

# The report's templates and filters, and the screens' own templates beside them.
ENVIRONMENT = pages.ENVIRONMENT.overlay(
    loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, ("fbp_jax.apps.serve", "fbp_jax.analysis"))])
)


class Screen(Protocol):
    name: str  # the last part of its address, and the name of its template and its script

    def routes(self) -> list[Route]: ...


def fragment(template: str, **values: Any) -> str:
    return ENVIRONMENT.get_template(template).render(values)


def page(request: Request, screen: Screen, **values: Any) -> HTMLResponse:
    """A whole screen, with links to the others that this visitor may open."""
    return HTMLResponse(fragment(f"{screen.name}.html", screen=screen.name, menu=request.app.state.menu, **values))


@functools.lru_cache(maxsize=128)
def jpeg(path: str, side: int) -> bytes:
    """The photo, upright and at most `side` pixels long. Its metadata, which may name a person or a place, is gone."""
    photo = open_photo(path)
    photo = with_detail(photo, side / max(photo.size))
    photo.thumbnail((side, side), Image.Resampling.LANCZOS)
    photo.save(encoded := io.BytesIO(), "JPEG", quality=92)
    return encoded.getvalue()


def declared_size(request: Request) -> int:
    """The body's size in bytes, before any of it is read. The server reads no more than was declared."""
    size = request.headers.get("content-length", "")
    if not size.isdecimal() or "transfer-encoding" in request.headers:
        raise HTTPException(411, "The request must say its size, in Content-Length.")
    return int(size)


def action(path: str, function: Callable[..., Any], /, **fields: type) -> Route:
    """A POST route that calls `function`, in a thread, with these fields of a JSON object, and answers in JSON."""

    async def endpoint(request: Request) -> Response:
        if declared_size(request) > _MOST_JSON_BYTES:
            raise HTTPException(413, "The request is too large.")
        try:
            given = json.loads(await request.body())
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict) or any(type(given.get(name)) is not kind for name, kind in fields.items()):
            wanted = ", ".join(f"{name} ({kind.__name__})" for name, kind in fields.items())
            raise HTTPException(400, f"The request must be a JSON object with {wanted}.")
        return JSONResponse(await run_in_threadpool(function, **{name: given[name] for name in fields}))

    return Route(path, endpoint, methods=["POST"])
