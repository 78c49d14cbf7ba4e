"""What the charts share: the frame, its axes, the legend and the colours."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from markupsafe import Markup

from fbp_jax.analysis.charts.svg import element

WIDTH = 380
INK, MUTED, GRID = "#1d2433", "#5b6475", "#e4e7ed"
_COLOURS = ("#2563a8", "#e08a1e", "#2a9d7c", "#c4456a", "#7b61b8", "#58a9d6", "#8a6d3b", "#6b7280")
_LETTER = 6.2  # the width of an average one
_LINE = 16
_PLOT_HEIGHT = 210


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def label(text: str, x: float, y: float, most: int = 56, turn: int = 0, **attributes: object) -> Markup:
    """Text, centred by default. Past `most` letters it is cut, and a tooltip has the whole."""
    content = (text,) if len(text) <= most else (f"{text[: most - 1]}…", element("title", text))
    transform = f"rotate({turn} {x:.1f} {y:.1f})" if turn else None
    return element("text", *content, x=x, y=y, transform=transform, **attributes)


def ticks(low: float, high: float, whole: bool = False) -> np.ndarray:
    """About six round numbers, from at or below `low` to at or above `high`."""
    if high - low <= 1e-9 * max(abs(high), 1e-9):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    power = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = max(next(power * m for m in (1, 2, 5, 10) if power * m * 7.001 >= high - low), float(whole))
    return np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1) * step


def _tick_text(value: float, percent: bool) -> str:
    if percent:
        return f"{100 * value:g}%"
    return f"{value / 1000:g}k" if abs(value) >= 10_000 else f"{value:g}"


class Canvas:
    """Draws a title and a legend, and leaves the box `left`, `right`, `top`, `bottom` for the data."""

    def __init__(self, title: str, legend: Iterable[str] = (), left: float = 58) -> None:
        self.title = title
        self.parts = [label(title, 8, 18, 50, text_anchor="start", font_size=13, font_weight=600, fill=INK)]
        x, y, names = 8.0, 22, [*legend]
        for index, name in enumerate(names if len(names) > 1 else ()):
            width = 24 + _LETTER * min(len(name), 40)
            if not index or x + width > WIDTH:
                x, y = 8, y + _LINE
            self.draw("rect", x=x, y=y - 9, width=10, height=10, rx=2, fill=colour(index))
            self.parts.append(label(name, x + 14, y, 40, text_anchor="start"))
            x += width
        self.left, self.right, self.top = left, WIDTH - 18, y + 14
        self.bottom = self.top + _PLOT_HEIGHT
        self._foot: float = self.bottom + 18  # where the horizontal axis' marks end

    def draw(self, tag: str, *children: object, **attributes: object) -> None:
        self.parts.append(element(tag, *children, **attributes))

    def axis(
        self, marks: np.ndarray, *, vertical: bool, percent: bool = False, log: bool = False
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Draw grid lines at `marks`, and return the map from values to pixels."""
        warp: Callable[[np.ndarray], np.ndarray] = np.log if log else np.asarray
        ends = (self.bottom, self.top) if vertical else (self.left, self.right)

        def place(values: np.ndarray) -> np.ndarray:
            return np.interp(warp(values), warp(marks[[0, -1]]), ends).round(1)

        for mark, at in zip(marks, place(marks), strict=True):
            text = _tick_text(mark, percent)
            if vertical:
                self.draw("path", d=f"M{self.left} {at}H{self.right}", stroke=GRID)
                self.parts.append(label(text, self.left - 6, at + 4, text_anchor="end"))
            else:
                self.draw("path", d=f"M{at} {self.top}V{self.bottom}", stroke=GRID)
                self.parts.append(label(text, at, self.bottom + 15))
        return place

    def categories(self, names: Sequence[str]) -> float:
        """Name equal slots along the bottom, aslant if they would collide. Returns a slot's width."""
        slot, longest = (self.right - self.left) / len(names), max(map(len, names))
        aslant = longest * _LETTER > slot
        for index, name in enumerate(names):
            x = self.left + slot * (index + 0.5)
            self.parts.append(
                label(name, x + 3, self.bottom + 12, 18, -45, text_anchor="end")
                if aslant
                else label(name, x, self.bottom + 15)
            )
        self._foot += aslant * min(longest, 18) * _LETTER * 0.7
        return slot

    def finish(self, x_label: str, y_label: str) -> Markup:
        height = round(self._foot + (26 if x_label else 8))
        return element(
            "svg",
            element("title", self.title),
            element("rect", width=WIDTH, height=height, fill="#fff"),
            *self.parts,
            label(x_label, (self.left + self.right) / 2, self._foot + 16),
            label(y_label, 14, (self.top + self.bottom) / 2, 38, -90),
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {WIDTH} {height}",
            width=WIDTH,
            height=height,
            role="img",
            font_family="system-ui, Helvetica, Arial, sans-serif",
            font_size=11,
            text_anchor="middle",
            fill=MUTED,
        )


def margin_for(names: Sequence[str], most: int) -> float:
    """The left margin that holds these names, cut to `most` letters, beside an axis label."""
    return round(34 + _LETTER * min(max(map(len, names)), most))
