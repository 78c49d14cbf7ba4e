"""The Review screen: the audit's images and raters, each with a decision to make."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fbp_jax.apps.serve.decisions import Decisions
from fbp_jax.apps.serve.findings import Findings
from fbp_jax.apps.serve.web import action, jpeg, page
from fbp_jax.core.errors import FbpError
from fbp_jax.data.prepare import file_hash
from fbp_jax.data.review import DECISIONS, Subject
from fbp_jax.runs.run import Run

_PAGE = 24
_SIDE = 480  # pixels
# What each list can be sorted by, with its words. "audit" is the order of `fbp audit`.
_SORTS = {
    "images": {
        **{"audit": "Doubt", "votes": "Votes", "mean_rating": "Mean rating", "predicted_score": "Predicted"},
        **{"consensus": "Consensus", "file": "Name"},
    },
    "raters": {
        **{"audit": "Doubt", "votes": "Votes", "bias": "Bias", "agreement": "Agreement"},
        **{"correlation": "Correlation", "weight": "Weight", "rater": "Name"},
    },
}


class ReviewScreen:
    name = "review"

    def __init__(self, run: Run, decisions: Decisions) -> None:
        self._decisions = decisions
        self._traits = {part.trait: Findings(part) for part in run.traits}
        self._photos = {key: photo for found in self._traits.values() for key, photo in found.photos.items()}
        self._audited = {row["subject"] for found in self._traits.values() for row in found.images() + found.raters()}
        self._others: set[Subject] = set()  # those beyond the audit that a page has shown

    def routes(self) -> list[Route]:
        return [
            Route("/review", self._page),
            Route("/review/photos/{photo}", self._photo),
            action("/review/decide", self._decide, file=str, rater=str, trait=str, decision=str),
        ]

    def _page(self, request: Request) -> Response:
        def choice(name: str, allowed: Sequence[str]) -> str:
            """The first is the default, also for a choice left over from another list or trait."""
            given = request.query_params.get(name, "")
            return given if given in allowed else allowed[0]

        found = self._traits[trait := choice("trait", [*self._traits])]
        view, group = choice("view", [*_SORTS]), choice("group", ["", *found.groups])
        sort, order = choice("sort", [*_SORTS[view]]), choice("order", ["down", "up"])
        rows = _sorted(found.images(group) if view == "images" else found.raters(group), sort, order)
        pages = max(1, math.ceil(len(rows) / _PAGE))
        number = int(choice("page", [str(n + 1) for n in range(pages)]))
        review = self._decisions.read()
        unlisted = [subject for subject in review if subject not in self._audited]
        self._others.update(unlisted)
        return page(
            request,
            self,
            found=found,
            traits=[*self._traits],
            sorts=_SORTS[view],
            chosen={"view": view, "trait": trait, "group": group, "sort": sort, "order": order},
            rows=rows[(number - 1) * _PAGE : number * _PAGE],
            total=len(rows),
            number=number,
            pages=pages,
            review=review,
            unlisted=unlisted,
            review_path=self._decisions.path,
        )

    def _photo(self, request: Request) -> Response:
        try:
            path, hash_in_training = self._photos[request.path_params["photo"]]
            if file_hash(path) == hash_in_training:
                return Response(jpeg(path, _SIDE), media_type="image/jpeg")
        except (KeyError, OSError, FbpError):
            pass
        raise HTTPException(404, "This photo is gone, unreadable or changed since training.")

    def _decide(self, file: str, rater: str, trait: str, decision: str) -> dict[str, str]:
        subject = Subject(file, rater, trait)
        if subject not in self._audited and subject not in self._others:
            raise HTTPException(404, "The run has no such image or rater. Reload the page.")
        if decision not in ("", *DECISIONS):
            raise HTTPException(400, f"A decision is one of {', '.join(DECISIONS)}.")
        self._decisions.set(subject, decision)
        return {"decision": decision}


def _sorted(rows: Sequence[Mapping[str, Any]], column: str, order: str) -> list[Mapping[str, Any]]:
    """Rows without a value come last in either order."""
    if column == "audit":
        return [*rows] if order == "down" else [*reversed(rows)]
    valued = sorted((row for row in rows if row[column] is not None), key=itemgetter(column), reverse=order == "down")
    return valued + [row for row in rows if row[column] is None]
