"""The Score screen. An upload is the body of a request, and stays in memory."""

import asyncio
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from fbp_jax.analysis.pages import data_url
from fbp_jax.apps.serve.web import declared_size, fragment, page
from fbp_jax.core import predictions
from fbp_jax.core.predictions import Prediction
from fbp_jax.core.sheets import write_rows
from fbp_jax.data.splits import FINAL
from fbp_jax.runs.run import Run

MOST_BYTES = 50_000_000  # of one upload


class ScoreScreen:
    name = "score"

    def __init__(self, run: Run, *, with_ratings: bool) -> None:
        """`with_ratings` says whether the run still has the ratings to place a photo among."""
        self._run, self._scorer, self._busy = run, run.scorer, asyncio.Lock()
        self._columns = predictions.columns([part.scale for part in run.traits])
        self._known = [
            part.training_dataset.scores[part.splits[FINAL].known] if with_ratings else np.empty(0)
            for part in run.traits
        ]
        Image.new("RGB", (64, 64)).save(blank := io.BytesIO(), "PNG")
        self._scorer.predict_content("", blank.getvalue())  # This compiles the model, so the first photo need not wait.

    def routes(self) -> list[Route]:
        return [Route("/score", self._page), Route("/score/photo", self._upload, methods=["POST"])]

    def _page(self, request: Request) -> Response:
        return page(request, self, run=self._run, heading=self._csv([]), most_bytes=MOST_BYTES)

    async def _upload(self, request: Request) -> Response:
        """One photo, named by `?name=`. The page keeps back a file that is too large, and gives its `?size=`."""
        name, size = request.query_params.get("name", "photo"), request.query_params.get("size", "")
        if max(declared_size(request), float(size) if size.isdecimal() else 0) > MOST_BYTES:
            error = f"larger than the limit of {MOST_BYTES // 10**6} MB; save a smaller copy, or use fbp predict"
            refused = [Prediction(name, error=error, trait=part.trait) for part in self._run.traits]
            return JSONResponse(self._result(None, refused), 413)
        content = await request.body()
        async with self._busy:
            pixels, made = await run_in_threadpool(self._scorer.predict_content, name, content)
        return JSONResponse(self._result(pixels, made))

    def _result(self, pixels: np.ndarray | None, made: Sequence[Prediction]) -> dict[str, Any]:
        """A card for the page, and the photo's lines of the CSV file."""
        seen = None if pixels is None else data_url(Image.fromarray(pixels))
        traits = [
            {"made": one, "scale": part.scale, "known": known, "ends": _ends(part.scale.values, known, one)}
            for one, part, known in zip(made, self._run.traits, self._known, strict=True)
        ]
        return {
            "card": fragment("scored.html", first=made[0], seen=seen, traits=traits),
            "csv": self._csv(made).removeprefix(self._csv([])),
            "scored": pixels is not None,
        }

    def _csv(self, made: Sequence[Prediction]) -> str:
        write_rows(text := io.StringIO(), self._columns, (one.row() for one in made))
        return text.getvalue()


def _ends(values: Sequence[float], known: np.ndarray, made: Prediction) -> tuple[float, float]:
    """Of the line that a score is drawn on. A slider's scores reach beyond the centres of its end classes."""
    reach = np.r_[values, known, [end for end in (made.score_low, made.score, made.score_high) if end is not None]]
    return float(reach.min()), float(reach.max())
