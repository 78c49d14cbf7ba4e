"""Tables as Markdown, LaTeX and CSV. Whatever a name holds, it stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fbp_jax.analysis.study.statistics import Estimate
from fbp_jax.core.sheets import write_csv

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\ or a rule, LaTeX reads these two as options.
    "]": "{]}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Number:
    estimate: Estimate
    style: str  # as `format` takes it

    def texts(self) -> list[str]:
        """The value, then the interval if there is one."""
        value, *ends = (format(number, self.style) for number in self.estimate if number is not None)
        return [value, f"[{ends[0]}, {ends[1]}]"] if ends else [value]


@dataclass(frozen=True)
class Table:
    file: str  # Tables with the same one share a CSV file, in which `context` tells them apart.
    title: str
    records: list[dict[str, Any]]  # text, a `Number` or None under each heading
    context: dict[str, str] = field(default_factory=dict)
    note: str = ""

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for record in self.records for heading in record))

    def is_numeric(self, heading: str) -> bool:
        return not any(isinstance(record.get(heading), str) for record in self.records)

    def grid(self, show: Callable[[list[str]], str]) -> list[list[str]]:
        """The headings and the records, each entry made by `show` from its one or two texts."""
        headings = self.headings
        body = [[show(_texts(record.get(heading))) for heading in headings] for record in self.records]
        return [[show([heading]) for heading in headings], *body]


def escape_markdown(text: str) -> str:
    # An underscore between letters, and a bracket that opens no link, mean nothing and are left readable.
    special = r"[\\`*|<>&~$#@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]"
    return re.sub(special, lambda found: "\\" + found[0], " ".join(text.split()))


def escape_latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))


def markdown(
    title: str, notes: Sequence[str], tables: Sequence[Table], figures: Sequence[tuple[str, list[str]]]
) -> str:
    """Each of `figures` is a caption, and the files that are shown side by side under it."""
    parts = [f"# {escape_markdown(title)}", *map(escape_markdown, notes)]
    for table in tables:
        head, *body = table.grid(lambda texts: escape_markdown(" ".join(texts)))
        rule = ["---:" if table.is_numeric(heading) else "---" for heading in table.headings]
        lines = "\n".join(f"| {' | '.join(entries)} |" for entries in (head, rule, *body))
        parts += [f"## {escape_markdown(table.title)}", lines, escape_markdown(table.note)]
    if figures:
        parts.append("## Figures")
    for caption, files in figures:
        parts += [escape_markdown(caption), " ".join(f"![Chart]({file})" for file in files)]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(tables: Sequence[Table]) -> str:
    def show(texts: list[str]) -> str:
        value, *interval = map(escape_latex, texts)
        return rf"\shortstack[r]{{{value}\\\scriptsize {interval[0]}}}" if interval else value

    lines = [r"% Needs \usepackage{booktabs,adjustbox}."]
    for table in tables:
        head, *body = (" & ".join(entries) + r" \\" for entries in table.grid(show))
        alignment = "".join("r" if table.is_numeric(heading) else "l" for heading in table.headings)
        lines += [
            "",
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{escape_latex(f'{table.title}. {table.note}')}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def write_sheet(path: Path, tables: Sequence[Table]) -> None:
    """One CSV file for tables of one kind, unrounded, with each end of an interval in a column of its own."""
    rows = []
    for table in tables:
        for record in table.records:
            row: dict[str, Any] = dict(table.context)
            for heading, entry in record.items():
                if isinstance(entry, Number):
                    named = zip((heading, f"{heading} low", f"{heading} high"), entry.estimate, strict=True)
                    row |= {name: number for name, number in named if number is not None}
                else:
                    row[heading] = entry
            rows.append(row)
    fullest_first = sorted(rows, key=len, reverse=True)
    write_csv(path, list(dict.fromkeys(name for row in fullest_first for name in row)), rows)


def _texts(entry: Any) -> list[str]:
    return entry.texts() if isinstance(entry, Number) else ["-" if entry is None else str(entry)]
