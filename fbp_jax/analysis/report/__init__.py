"""One self-contained HTML page about a run, made from its folder alone. Its words are in `templates/report/`."""

import itertools
import logging
from pathlib import Path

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

log = logging.getLogger("fbp_jax")

_MOST_LABELS = 20
_THUMBNAIL = 160  # pixels


def write_report(run: Run, *, faces: bool = False) -> Path:
    """Write `report.html` into the run's folder. Only with `faces` does it hold any photo."""
    audit, data = Audit(run), run.training_dataset
    doubted = [*itertools.islice(audit.rows(), _MOST_LABELS)]
    photos = _thumbnails(run, run.arrays("out_of_fold")["rows"][audit.order[:_MOST_LABELS]]) if faces else []
    if None in photos:
        log.warning("%d photos are gone, unreadable or changed since training.", photos.count(None))
    page = render(
        "report/page.html",
        run=run,
        config=run.config,
        metrics=run.metrics,
        cautions=cautions(run.metrics),
        data=data,
        known=KNOWN.get(data.name),
        median_votes=np.median(data.votes.sum(1)),
        split=run.splits[FINAL],
        backbones=backbones(run.config).values(),
        group_means=_group_means(run),
        audit=audit,
        doubted=doubted,
        photos=photos,
        plots=plots,
    )
    publish_text(path := run.folder / "report.html", page)
    return path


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
