"""Rows that are left out before the layout is known: by --where, as headers, or as marked by the survey tool."""

import re
from collections import defaultdict

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import fold, is_number, number, some
from fbp_jax.data.ratings.headings import words
from fbp_jax.data.ratings.table import Table
from fbp_jax.settings.reading import items

_TRIAL_RUNS = ["survey preview", "preview", "survey test", "spam"]
_TRIAL_RUN_CODES = ["1", "2", "8", "9", "12", "17"]  # the same, in Qualtrics' numeric export


def rows_with(table: Table, column: int, values: list[str]) -> np.ndarray:
    """[R] the rows that have one of these values, whatever its letter case or its decimal places."""
    texts, level = table.levels(column)
    wanted = {number(value) if is_number(value) else fold(value) for value in values}
    return np.array([(number(text) if is_number(text) else fold(text)) in wanted for text in texts])[level]


def filter_rows(table: Table) -> None:
    tags = [row for row in range(min(3, len(table))) if any('{"ImportId"' in cell for cell in table.grid.row(row))]
    table.drop(np.arange(len(table)) <= max(tags, default=-1), "more header rows")
    again = np.ones(len(table), bool)
    for column in [column for column in table.free if not table.is_unnamed(column) and column != table.origin][:9]:
        again[again] = table.texts(column, again) == table.names[column]
    table.drop(again & ~again.all(), "the header again")
    titles = [{words(name), words(top)} for name, top in zip(table.names, table.grid.above, strict=True)]
    is_qualtrics = any(title & {"response id", "ipaddress", "recorded date"} for title in titles)
    for column in table.free:
        if titles[column] & {"status", "response type", "distribution channel"}:
            marks = _TRIAL_RUNS + _TRIAL_RUN_CODES * is_qualtrics
            table.drop(rows_with(table, column, marks), f"previews, tests or spam by {table.quote([column])}")
        if "assignment status" in titles[column]:
            table.drop(rows_with(table, column, ["rejected"]), "rejected assignments")

    conditions = defaultdict(list)
    for condition in items(table.options.where):
        if not (match := re.fullmatch(r"(.+?)(!?=)=?(.*)", condition)):
            raise FbpError(f"--where {condition} should be COLUMN=VALUE or COLUMN!=VALUE.")
        column, value = table.named(match[1].strip(), "where")[0], match[3].strip()
        if not rows_with(table, column, [value]).any():
            raise FbpError(f"--where {condition}: that column has only {some(table.levels(column)[0], 60)}.")
        conditions[column, match[2]].append(value)
    for (column, sign), values in conditions.items():
        dropped = rows_with(table, column, values) == (sign == "!=")
        table.drop(dropped, f"outside --where {table.names[column]}{sign}{','.join(values)}")
