"""The Rate screen. Nothing that it sends holds a score, a vote or a file's name."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fbp_jax.apps.serve.ballot import Ballot
from fbp_jax.apps.serve.turns import Turns
from fbp_jax.apps.serve.web import action, jpeg, page
from fbp_jax.core.errors import FbpError

_SIDE = 1200  # pixels
_LONGEST_NAME = 60


class RateScreen:
    name = "rate"

    def __init__(self, ballot: Ballot, turns: Turns) -> None:
        self._ballot, self._turns = ballot, turns

    def routes(self) -> list[Route]:
        return [
            Route("/rate", self._page),
            Route("/rate/photos/{photo}", self._photo),
            action("/rate/next", self._next, rater=str),
            action("/rate/vote", self._vote, rater=str, photo=str, rating=int),
            action("/rate/undo", self._undo, rater=str, photo=str),
        ]

    def _page(self, request: Request) -> Response:
        return page(request, self, ballot=self._ballot, longest_name=_LONGEST_NAME)

    def _photo(self, request: Request) -> Response:
        try:
            return Response(jpeg(self._path(request.path_params["photo"]), _SIDE), media_type="image/jpeg")
        except FbpError:
            raise HTTPException(404, "This photo cannot be read.") from None

    def _next(self, rater: str) -> dict[str, Any]:
        """The rater's turn, with a photo that is known to open."""
        while photo := (turn := self._turns.turn(_checked(rater))).photo:
            try:
                jpeg(self._path(photo), _SIDE)
                break
            except FbpError as error:
                self._turns.set_aside(photo, error)
        return turn._asdict()

    def _vote(self, rater: str, photo: str, rating: int) -> dict[str, Any]:
        self._path(photo)
        if rating not in self._ballot.points:
            raise HTTPException(400, f"A rating must be from {self._ballot.low} to {self._ballot.high}.")
        self._turns.vote(_checked(rater), photo, rating)
        return self._next(rater)

    def _undo(self, rater: str, photo: str) -> dict[str, Any]:
        self._turns.undo(_checked(rater), photo)
        return self._next(rater)

    def _path(self, photo: str) -> str:
        if photo not in self._turns.paths:
            raise HTTPException(404, "There is no such photo. Reload the page.")
        return self._turns.paths[photo]


def _checked(rater: str) -> str:
    name = " ".join(rater.split())
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise HTTPException(400, f"Give a name or code of 1 to {_LONGEST_NAME} printable characters.")
    return name
