"""Whether an ONNX file scores as its run does."""

import logging
from pathlib import Path

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.images.framing import frame
from fbp_jax.data.images.photos import open_photo
from fbp_jax.data.splits import spaced
from fbp_jax.runs.export.graph import evaluate
from fbp_jax.runs.export.pictures import drawn_pictures
from fbp_jax.runs.run import Run

log = logging.getLogger("fbp_jax")

_IMAGES = 8
# The largest mean gaps: of a score or an interval's end, as a share of the scale, and of the probabilities' mass.
_FLOAT_LIMITS, _INT8_LIMITS = (0.01, 0.05), (0.025, 0.15)


def check(run: Run, path: Path, *, quantised: bool) -> None:
    kind, photos = _photos(run)
    size, traits = run.config.data.image_size, len(run.traits)
    images = np.stack([frame(open_photo(photo), size, run.framing).pixels for photo in photos])
    *scores, probs = (output.reshape(len(images) * traits, -1) for output in evaluate(str(path), images))
    made = run.predict(photos)
    wanted = np.array([(one.score, one.score_low, one.score_high) for one in made], float)
    gaps = np.where(np.isnan(wanted), 0, np.abs(np.hstack(scores) - wanted))
    spans = np.tile([np.ptp(part.scale.values) for part in run.traits], len(images))
    for row, one in zip(probs, made, strict=True):
        row[: len(one.probabilities)] -= [*one.probabilities.values()]
    found = (gaps / spans[:, None]).mean(0).max(), np.abs(probs).sum(1).mean() / 2
    summary = (
        f"On {len(images)} {kind}, the export differs from the run by {gaps[:, 0].mean():.3f} in score "
        f"and {found[1]:.3f} in probability, on average."
    )
    if not np.less_equal(found, _INT8_LIMITS if quantised else _FLOAT_LIMITS).all():
        cure = "Try --precision float32." if quantised else "Export it to a folder instead."
        raise FbpError(f"{summary} That is too much, so nothing was written. {cure}")
    log.info("%s", summary)


def _photos(run: Run) -> tuple[str, list]:
    """A few of the run's own, or drawn ones if those are gone."""
    try:
        paths = run.traits[0].dataset.paths
        photos = [str(path) for path in paths[spaced(np.arange(len(paths)), _IMAGES)]]
        for photo in photos:
            open_photo(photo)
    except FbpError:
        return "drawn pictures", [*drawn_pictures(_IMAGES, run.config.data.image_size, seed=1)]
    return "of the run's photos", photos
