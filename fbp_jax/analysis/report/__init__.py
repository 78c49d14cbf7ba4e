"""One self-contained HTML page about a run, made from its folder alone. Its words are in `templates/report/`."""

import itertools
import logging
from pathlib import Path
from typing import Any

import numpy as np

from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.pages import data_url, render
from fbp_jax.analysis.report import plots
from fbp_jax.core.errors import FbpError
from fbp_jax.core.publishing import publish_text
from fbp_jax.data.images.photos import open_photo
from fbp_jax.data.prepare import file_hash
from fbp_jax.data.ratings.known.catalogue import KNOWN
from fbp_jax.data.splits import FINAL
from fbp_jax.runs.run import Run
from fbp_jax.runs.summary import cautions
from fbp_jax.settings.config import backbones
from fbp_jax.settings.keys import FROZEN_PRIORS

log = logging.getLogger("fbp_jax")

_MOST_LABELS = 20
_THUMBNAIL = 160  # pixels


def write_report(run: Run, *, faces: bool = False) -> Path:
    """Write `report.html` into the run's folder. Only with `faces` does it hold any photo."""
    parts, first = [_about(part, faces) for part in run.traits], run.traits[0]
    if gone := sum(part["photos"].count(None) for part in parts):
        log.warning("%d photos are gone, unreadable or changed since training.", gone)
    page = render(
        "report/page.html",
        traits=parts,
        config=run.config,
        known=KNOWN.get(first.dataset.name),
        backbones=backbones(run.config).values(),
        frozen=run.config.prior.kind in FROZEN_PRIORS,
        plots=plots,
    )
    publish_text(path := run.folder / "report.html", page)
    return path


def _about(run: Run, faces: bool) -> dict[str, Any]:
    """What the page says of one trait."""
    audit, data, metrics = Audit(run), run.training_dataset, run.metrics
    return {
        "run": run,
        "metrics": metrics,
        "cautions": cautions(metrics),
        "data": data,
        "median_votes": np.median(data.panel_sizes),
        "split": run.splits[FINAL],
        "group_means": _group_means(run),
        "audit": audit,
        "doubted": [*itertools.islice(audit.rows(), _MOST_LABELS)],
        "photos": _thumbnails(run, audit.rows_in_run[audit.order[:_MOST_LABELS]]) if faces else [],
    }


def _group_means(run: Run) -> dict[str, tuple[float, float]]:
    """The mean rating and the mean prediction of each group's held-out images."""
    if run.held_out is None or run.dataset.groups is None:
        return {}
    data, score = run.dataset.take(run.held_out.rows), run.held_out.score
    return {name: (data.scores[rows].mean(), score[rows].mean()) for name, rows in data.group_rows.items()}


def _thumbnails(run: Run, rows: np.ndarray) -> list[str | None]:
    def thumbnail(path: str, hash_in_training: str) -> str | None:
        try:
            photo = open_photo(path)
        except FbpError:
            return None
        photo.thumbnail((_THUMBNAIL, _THUMBNAIL))
        return data_url(photo) if file_hash(path) == hash_in_training else None

    return [*map(thumbnail, run.dataset.paths[rows].tolist(), run.arrays("hashes")["files"][rows])]
