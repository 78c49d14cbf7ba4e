"""A study's pictures, each one `<svg>`."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from fbp_jax.analysis import charts
from fbp_jax.analysis.charts.svg import element
from fbp_jax.analysis.pages import data_url
from fbp_jax.analysis.study.columns import COLUMNS
from fbp_jax.analysis.study.grid import Block
from fbp_jax.analysis.study.results import Result, Summaries, Summary
from fbp_jax.analysis.study.spec import Study
from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError
from fbp_jax.data.images.photos import open_photo
from fbp_jax.data.traits import read_traits
from fbp_jax.maths import metrics

log = logging.getLogger("fbp_jax")

_LOSSES = {"noise_loss": "Le, noise", "class_loss": "Lc, class", "loss": "L, total"}
_FACES_A_CLASS, _FACE_SIDE = 3, 96


class Figure(NamedTuple):
    kind: str
    caption: str
    panels: Sequence[str]


def figures(study: Study, everything: Summaries) -> Iterator[Figure]:
    """Those that the study asks for, of the cells that have results."""
    done = [(block, summary) for block, summaries in everything for summary in summaries if summary.results]
    of_dataset: dict[str, Result] = {}
    for block, summary in done:
        of_dataset.setdefault(block.dataset, summary.results[0])
    for kind in study.figures:
        if kind == "shares":
            yield from (_shares(name, result.run.dataset) for name, result in of_dataset.items())
        elif kind == "faces":
            yield from filter(None, (_faces(name, result) for name, result in of_dataset.items()))
        elif kind == "sweeps":
            swept = (pair for pair in everything if pair[0].swept and any(s.results for s in pair[1]))
            yield from (_sweep(block, summaries, study.columns[0]) for block, summaries in swept)
        else:
            draw = _confusion if kind == "confusion" else _losses
            yield from (draw(f"{block.name}, {summary.line.name}", summary) for block, summary in done)


def _shares(name: str, data: Dataset) -> Figure:
    shares = {"Share of images": np.array([*data.class_counts.values()]) / len(data)}
    chart = charts.bar_chart(
        data.scale.names, shares, title=name, x_label="Class", y_label="Share of images", percent=True
    )
    counts = " / ".join(f"{count:,}" for count in data.class_counts.values())
    return Figure("shares", f"{name}: the classes have {counts} images.", [chart])


def _faces(name: str, result: Result) -> Figure | None:
    """A column for each class, of the images whose mean rating is nearest to it."""
    parts, step = [], _FACE_SIDE + 4
    try:
        data = read_traits(result.cell.config)[0]
        for label, (title, value) in enumerate(zip(data.scale.names, data.scale.values, strict=True)):
            parts.append(element("text", title, x=label * step + _FACE_SIDE // 2, y=15))
            rows = np.flatnonzero(data.labels == label)
            nearest = rows[np.argsort(np.abs(data.scores[rows] - value), kind="stable")[:_FACES_A_CLASS]]
            for place, path in enumerate(data.paths[nearest].tolist()):
                source = data_url(ImageOps.fit(open_photo(path), (2 * _FACE_SIDE,) * 2))
                box = {"x": label * step, "y": 22 + place * step, "width": _FACE_SIDE, "height": _FACE_SIDE}
                parts.append(element("image", href=source, **box))
    except FbpError as error:
        log.warning("The sample faces of %s are left out, since they need its images: %s", name, error)
        return None
    size = {"width": len(data.scale) * step, "height": 22 + _FACES_A_CLASS * step}
    sheet = element(
        "svg",
        element("rect", fill="#fff", **size),
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        font_family="sans-serif",
        font_size=12,
        text_anchor="middle",
        **size,
    )
    return Figure("faces", f"{name}: faces of each class. The dataset's licence applies to them.", [sheet])


def _confusion(name: str, summary: Summary) -> Figure:
    """Before and after the matrix; for a line that never applies it at inference, its output alone."""
    samples, names = summary.samples, summary.samples[0].data.scale.names
    labels = np.concatenate([sample.data.labels for sample in samples])

    def predicted(output: str) -> np.ndarray:
        return np.concatenate([vars(sample.outputs)[output].argmax(1) for sample in samples])

    def panel(output: str, title: str) -> str:
        counts = metrics.confusion(labels, predicted(output), len(names))
        title = f"{title}: {counts.trace() / counts.sum():.2%} right"
        return charts.confusion_matrix(counts, names, title)

    caption = f"{name}: test images" + (f", summed over {len(samples)} runs." if len(samples) > 1 else ".")
    if summary.results[0].cell.config.correction.at_inference == "never":
        return Figure("confusion", caption, [panel("probs", "No matrix at inference")])
    before, after = predicted("before") == labels, predicted("after") == labels
    caption += f" The matrix puts {(after & ~before).sum():,} right and {(before & ~after).sum():,} wrong."
    return Figure("confusion", caption, [panel("before", "Before the matrix"), panel("after", "After the matrix")])


def _losses(name: str, summary: Summary) -> Figure:
    first = summary.results[0]
    epochs = [record["epoch"] for record in first.curve]
    series = {
        title: (epochs, [record[key] for record in first.curve])
        for key, title in _LOSSES.items()
        if all(key in record for record in first.curve)
    }
    chart = charts.line_chart(series, title=summary.line.name, x_label="Epoch", y_label="Training loss")
    return Figure("losses", f"{name}: the denoiser's losses in the run {first.cell.folder.name}.", [chart])


def _sweep(block: Block, summaries: list[Summary], shown: str) -> Figure:
    """Bars over the first swept key, one series for each row and each value of the other keys."""
    key, *others = block.swept
    values = list(dict.fromkeys(str(summary.line.point[key]) for summary in summaries))

    def panel(column: str) -> str:
        series: dict[str, np.ndarray] = {}  # [values, 3] the metric and its interval
        for summary in summaries:
            point = summary.line.point
            name = ", ".join([summary.line.row.name, *(f"{other}={point[other]}" for other in others)])
            bars = series.setdefault(name, np.full((len(values), 3), np.nan))
            if column in summary.metrics:
                bars[values.index(str(point[key]))] = np.array(summary.metrics[column], float)
        heading, factor = COLUMNS[column].heading, COLUMNS[column].factor
        return charts.bar_chart(
            values,
            {name: factor * bars[:, 0] for name, bars in series.items()},
            intervals={name: factor * bars[:, 1:] for name, bars in series.items()},
            title=", ".join(filter(None, [block.dataset, block.condition])),
            x_label=key,
            y_label=heading,
        )

    panels = [panel(column) for column in dict.fromkeys([shown, "training_time"])]
    return Figure("sweeps", f"{block.name}: whiskers are 95% intervals.", panels)
