"""Whether an ONNX file scores as its run does."""

import logging
from pathlib import Path

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Photo
from fbp_jax.runs.export.graph import evaluate
from fbp_jax.runs.run import Run

log = logging.getLogger("fbp_jax")

# The largest mean gaps: of a score or an interval's end, as a share of the scale, and of the probabilities' mass.
_FLOAT_LIMITS, _INT8_LIMITS = (0.01, 0.05), (0.025, 0.15)


def check(run: Run, path: Path, photos: list[Photo], images: np.ndarray, *, quantised: bool) -> None:
    """The run scores the `photos`, and the file their framed `images`."""
    traits = len(run.traits)
    *scores, probs = (output.reshape(len(images) * traits, -1) for output in evaluate(str(path), images))
    made = run.predict(photos)
    wanted = np.array([(one.score, one.score_low, one.score_high) for one in made], float)
    gaps = np.where(np.isnan(wanted), 0, np.abs(np.hstack(scores) - wanted))
    spans = np.tile([np.ptp(part.scale.values) for part in run.traits], len(images))
    for row, one in zip(probs, made, strict=True):
        row[: len(one.probabilities)] -= [*one.probabilities.values()]
    found = (gaps / spans[:, None]).mean(0).max(), np.abs(probs).sum(1).mean() / 2
    summary = (
        f"On {len(images)} pictures, the export differs from the run by {gaps[:, 0].mean():.3f} in score "
        f"and {found[1]:.3f} in probability, on average."
    )
    if not np.less_equal(found, _INT8_LIMITS if quantised else _FLOAT_LIMITS).all():
        cure = "Try --precision float32." if quantised else "Export it to a folder instead."
        raise FbpError(f"{summary} That is too much, so nothing was written. {cure}")
    log.info("%s", summary)
