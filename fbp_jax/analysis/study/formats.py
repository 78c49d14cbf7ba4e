"""Tables as Markdown and CSV. Whatever a name holds, it stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fbp_jax.analysis.study.statistics import Estimate
from fbp_jax.core.sheets import write_csv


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


def escape_markdown(text: str) -> str:
    # An underscore between letters, and a bracket that opens no link, mean nothing and are left readable.
    special = r"[\\`*|<>&~$#@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]"
    return re.sub(special, lambda found: "\\" + found[0], " ".join(text.split()))


def markdown(
    title: str, notes: Sequence[str], tables: Sequence[Table], figures: Sequence[tuple[str, list[str]]]
) -> str:
    """Each of `figures` is a caption, and the files that are shown side by side under it."""
    parts = [f"# {escape_markdown(title)}", *map(escape_markdown, notes)]
    for table in tables:
        head = [escape_markdown(heading) for heading in table.headings]
        body = [[escape_markdown(" ".join(entry_texts(row.get(h)))) for h in table.headings] for row in table.records]
        rule = ["---:" if table.is_numeric(heading) else "---" for heading in table.headings]
        lines = "\n".join(f"| {' | '.join(entries)} |" for entries in (head, rule, *body))
        parts += [f"## {escape_markdown(table.title)}", lines, escape_markdown(table.note)]
    if figures:
        parts.append("## Figures")
    for caption, files in figures:
        parts += [escape_markdown(caption), " ".join(f"![Chart]({file})" for file in files)]
    return "\n\n".join(filter(None, parts)) + "\n"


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


def entry_texts(entry: Any) -> list[str]:
    return entry.texts() if isinstance(entry, Number) else ["-" if entry is None else str(entry)]
