"""Tables as LaTeX, cut and wrapped to be read on a page. Whatever a name holds, it stays text."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from fbp_jax.analysis.study.formats import Number, Table, entry_texts

_ESCAPES = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # After \\ or a rule, LaTeX reads these two as options.
    "]": "{]}",
    "*": "{*}",
}
_MOST_FIGURES = 4  # columns; a table with more goes on in another part
_HEADING_WIDTH, _TEXT_WIDTH = 12, 26  # characters


def latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs,adjustbox}."]
    for table in tables:
        for number, headings in enumerate(_parts(table)):
            caption = f"{table.title}, continued." if number else f"{table.title}. {table.note}"
            lines += [
                "",
                r"\begin{table}[htbp]" + (r"\addtocounter{table}{-1}" if number else ""),
                r"\centering\small",
                rf"\caption{{{_escape(caption)}}}\smallskip",
                r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
                *_tabular(table, headings),
                r"\end{adjustbox}",
                r"\end{table}",
            ]
    return "\n".join(lines) + "\n"


def _parts(table: Table) -> list[list[str]]:
    """The headings of each part: those that name a row, and an even share of the figures."""
    figures = [h for h in table.headings if all(isinstance(row.get(h), Number | None) for row in table.records)]
    shares = np.array_split(figures, math.ceil(len(figures) / _MOST_FIGURES) or 1)
    return [[h for h in table.headings if h not in figures or h in share] for share in shares]


def _tabular(table: Table, headings: list[str]) -> list[str]:
    sides = {name: "r" if table.is_numeric(name) else "l" for name in headings}
    head = [_stack(_wrap(name, _HEADING_WIDTH), "b", side) for name, side in sides.items()]
    body = [[_stack(_lines(row.get(name)), "t", side) for name, side in sides.items()] for row in table.records]
    return [
        rf"\begin{{tabular}}{{{''.join(sides.values())}}}",
        r"\toprule",
        " & ".join(head) + r" \\",
        r"\midrule",
        *(" & ".join(entries) + r" \\\addlinespace[2pt]" for entries in body),
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _lines(entry: Any) -> list[str]:
    """A figure above its interval, with true minus signs, or wrapped text."""
    texts = entry_texts(entry)
    if not isinstance(entry, Number):
        return _wrap(texts[0], _TEXT_WIDTH)
    value, *interval = (_escape(text).replace("-", "$-$") for text in texts)
    return [value, *(rf"\scriptsize {text}" for text in interval)]


def _wrap(text: str, width: int) -> list[str]:
    return [_escape(line) for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)]


def _stack(lines: list[str], edge: str, side: str) -> str:
    """One cell, level with its row at the top (`edge` t) or bottom (b) line."""
    joined = r"\\".join(lines)
    return rf"\begin{{tabular}}[{edge}]{{@{{}}{side}@{{}}}}{joined}\end{{tabular}}" if len(lines) > 1 else joined


def _escape(text: str) -> str:
    escaped = "".join(_ESCAPES.get(char, char) for char in " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would become a dash.
