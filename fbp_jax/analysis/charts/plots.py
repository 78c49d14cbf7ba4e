"""The four kinds of chart. Values that are not finite are left out, and two series or more get a legend."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from fbp_jax.analysis.charts.canvas import INK, MUTED, Canvas, colour, label, margin_for, ticks
from fbp_jax.analysis.charts.svg import element

Series = Mapping[str, tuple[ArrayLike, ArrayLike]]  # name: (x, y)

MOST_POINTS = 2000  # of one series; more are thinned evenly, so that a chart stays small
_MOST_MARKERS = 24
_ROW_LETTERS = 13


def line_chart(
    series: Series,
    *,
    title: str,
    x_label: str = "",
    y_label: str = "",
    percent: bool = False,
    log_x: bool = False,
    diagonal: bool = False,
) -> Markup:
    """`percent` writes shares as percentages. `diagonal` gives both axes one range, and draws y = x."""
    canvas = Canvas(title, series)
    # Backwards, so that the first series lies on top.
    for index, points in reversed([*enumerate(_place(canvas, series, percent, log_x, diagonal))]):
        path = " ".join(f"{x:g},{y:g}" for x, y in points)
        canvas.draw(
            "polyline",
            points=path,
            fill="none",
            stroke=colour(index),
            stroke_width=1.8,
            stroke_linejoin="round",
        )
        if len(points) <= _MOST_MARKERS:
            _dots(canvas, points, colour(index), 6, 1)
    return canvas.finish(x_label, y_label)


def scatter(series: Series, *, title: str, x_label: str = "", y_label: str = "", diagonal: bool = False) -> Markup:
    canvas = Canvas(title, series)
    for index, points in enumerate(_place(canvas, series, False, False, diagonal)):
        _dots(canvas, points, colour(index), *((5, 0.5) if len(points) < 500 else (3.5, 0.35)))
    return canvas.finish(x_label, y_label)


def bar_chart(
    categories: Sequence[str],
    series: Mapping[str, ArrayLike],
    *,
    title: str,
    x_label: str = "",
    y_label: str = "",
    percent: bool = False,
    intervals: Mapping[str, ArrayLike] | None = None,
) -> Markup:
    """Each series has a value for each of the C categories, and may have `intervals` [C, 2]."""
    canvas = Canvas(title, series)
    heights = {name: np.asarray(values, float) for name, values in series.items()}
    ends = {name: np.asarray(values, float) for name, values in (intervals or {}).items()}
    reach = np.concatenate([np.zeros(1), *heights.values(), *(pairs.ravel() for pairs in ends.values())])
    reach = reach[np.isfinite(reach)]
    place = canvas.axis(ticks(reach.min(), reach.max() or 1), vertical=True, percent=percent)
    slot = canvas.categories(categories)
    width = min(0.8 * slot / len(series), 44)
    for index, (name, values) in enumerate(heights.items()):
        for at in np.flatnonzero(np.isfinite(values)).tolist():
            x = canvas.left + slot * (at + 0.5) + width * (index - len(series) / 2)
            top, bottom = np.sort(place(np.array([0, values[at]])))
            tip = element("title", f"{name}, {categories[at]}: {values[at]:{'.1%' if percent else '.4g'}}")
            canvas.draw("rect", tip, x=x, y=top, width=0.92 * width, height=bottom - top, fill=colour(index))
            if name in ends and np.isfinite(ends[name][at]).all():
                low, high = place(ends[name][at])
                canvas.draw("path", d=f"M{x + 0.46 * width - 2:.1f} {low}h4h-2V{high}h2h-4", stroke=INK, fill="none")
    return canvas.finish(x_label, y_label)


def heatmap(
    matrix: ArrayLike,
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    title: str,
    x_label: str = "",
    y_label: str = "",
    cell_format: str = ".2f",
    by_row: bool = False,
) -> Markup:
    """`matrix` [R, C] of values from 0 up. `by_row` shades by the share of a row, as for a confusion."""
    values = np.asarray(matrix, float)
    known = np.where(np.isfinite(values), values, 0)
    shades = (known / np.maximum(known.sum(1, keepdims=True) if by_row else known.max(), 1e-12)).clip(0, 1)
    canvas = Canvas(title, left=margin_for(rows, _ROW_LETTERS))
    width, height = canvas.categories(columns), (canvas.bottom - canvas.top) / len(rows)
    texts = {at: format(value, cell_format) for at, value in np.ndenumerate(values) if np.isfinite(value)}
    size = min(12.0, 0.6 * height, 1.35 * width / max(map(len, texts.values()), default=1))
    for (row, column), text in texts.items():
        x, y, shade = canvas.left + width * column, canvas.top + height * row, shades[row, column] ** 0.7
        fill = "#" + "".join(f"{round(a + (b - a) * shade):02x}" for a, b in ((244, 23), (247, 74), (251, 135)))
        canvas.draw("rect", x=x, y=y, width=width - 1, height=height - 1, rx=2, fill=fill)
        ink = "#fff" if shade > 0.6 else INK if values[row, column] else MUTED
        canvas.parts.append(label(text, x + width / 2, y + height / 2 + size / 3, font_size=size, fill=ink))
    for row, name in enumerate(rows):
        y = canvas.top + height * (row + 0.5) + 3
        canvas.parts.append(label(name, canvas.left - 6, y, _ROW_LETTERS, text_anchor="end"))
    return canvas.finish(x_label, y_label)


def _place(canvas: Canvas, series: Series, percent: bool, log_x: bool, diagonal: bool) -> list[np.ndarray]:
    """Draw axes that hold every series, and return the pixels [N, 2] of each."""
    drawn = []
    for pair in series.values():
        points = np.column_stack([np.asarray(values, float) for values in pair])
        points = points[np.isfinite(points).all(1) & ((points[:, 0] > 0) | (not log_x))]
        drawn.append(points[np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).astype(int)])
    xs, ys = (np.concatenate(drawn) if any(map(len, drawn)) else np.ones((1, 2))).T
    if diagonal:
        xs = ys = np.r_[xs, ys]
    y_marks = ticks(ys.min(), ys.max())
    x_marks = y_marks if diagonal else ticks(xs.min(), xs.max(), whole=bool((xs == xs.round()).all()))
    if log_x:
        x_marks = np.unique(xs)
        if not 2 <= len(x_marks) <= 10:
            x_marks = 10.0 ** np.arange(np.floor(np.log10(xs.min())), np.floor(np.log10(xs.max())) + 2)
    to_x = canvas.axis(x_marks, vertical=False, percent=percent and diagonal, log=log_x)
    to_y = canvas.axis(y_marks, vertical=True, percent=percent)
    if diagonal:
        corners = f"M{canvas.left} {canvas.bottom}L{canvas.right} {canvas.top}"
        canvas.draw("path", d=corners, stroke=MUTED, stroke_dasharray="4 4")
    return [np.column_stack([to_x(points[:, 0]), to_y(points[:, 1])]) for points in drawn]


def _dots(canvas: Canvas, points: np.ndarray, fill: str, size: float, opacity: float) -> None:
    dots = (element("circle", cx=x, cy=y, r=size / 2) for x, y in points)
    canvas.draw("g", *dots, fill=fill, fill_opacity=opacity)


def confusion_matrix(counts: np.ndarray, names: Sequence[str], title: str) -> Markup:
    return heatmap(
        counts, names, names, title=title, x_label="Predicted", y_label="Label", cell_format=".0f", by_row=True
    )
