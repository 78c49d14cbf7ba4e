"""Tables with the images down a column: votes, raters, counts, labels and means."""

from collections import Counter

import numpy as np

from fbp_jax.core.dataset import factorise
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import fold, number, some
from fbp_jax.data.ratings.evidence import FEW, determines, distinct, pair_codes, sample_rows, statistic
from fbp_jax.data.ratings.filters import rows_with
from fbp_jax.data.ratings.finder import Finder, is_file_name
from fbp_jax.data.ratings.headings import NUMBERED_RATER, SUMMARY_OR_NAME, is_metadata, words
from fbp_jax.data.ratings.layouts.counts import class_columns, counted_votes, read_counts
from fbp_jax.data.ratings.layouts.image_column import image_columns
from fbp_jax.data.ratings.layouts.raters import rater_columns
from fbp_jax.data.ratings.layouts.rating_column import rating_column, which_column
from fbp_jax.data.ratings.scales import MOST_POINTS
from fbp_jax.data.ratings.table import Table
from fbp_jax.data.ratings.tally import FOLDER, SPLITS, Votes, is_split
from fbp_jax.settings.reading import flag, items


def row_votes(table: Table, finder: Finder) -> Votes:
    table.use("images", image_columns(table, finder))
    picked, wanted = _pick_trait_rows(table)
    whole, unnamed = Table(table.grid, table.options), _rows_without_an_image(table, finder)
    table.drop(unnamed, "without an image's name")
    *folder, names = (table.texts(column)[:, None] for column in table.jobs["images"])
    names = folder[-1] + "/" + names if folder else names
    image = factorise(names.ravel())[1]
    exact = table.named(wanted)
    if not exact and len(items(wanted)) > 1:
        exact = [column for name in items(wanted) for column in table.named(name, "rating_column")]
    table.use("ratings", exact)
    _find_named_columns(table, image)
    columns = exact or [column for column in table.free if column != table.origin]
    if wanted and not exact:  # a trait's word, as in `trust_1` and `trust_2`, or in the header's upper row
        columns = [c for c in columns if f" {words(wanted)} " in f" {words(table.topics[c])} {words(table.names[c])} "]
        columns = columns or table.named(wanted, "rating_column")
    votes = _in_its_layout(table, columns, names, image)
    if unnamed.any() and not table.options.skip_missing:
        _require_no_ratings(table, whole, np.flatnonzero(unnamed))
    votes.about = {job: table.texts(c, votes.row) for job in ("subject", "split") for c in table.jobs[job]}
    votes.groups = {table.names[column]: table.texts(column, votes.row) for column in table.jobs["group"]}
    stated = [table.texts(c)[0] for c, role in enumerate(table.roles) if role == "trait"]
    votes.trait = picked or next(iter(stated), votes.trait) or wanted
    return votes


def _in_its_layout(table: Table, columns: list[int], names: np.ndarray, image: np.ndarray) -> Votes:
    layout, rater, panel = table.options.layout, table.jobs["rater"], table.jobs["ratings"]
    if (layout == "counts" or not (layout or rater)) and (classes := class_columns(table, columns)):
        return counted_votes(table, classes, names)
    numbered = sum(bool(NUMBERED_RATER.fullmatch(words(table.names[c]))) for c in columns) > 1
    # Tables that each have their own raters repeat the images, and still have a column a rater.
    apart = table.origin and all(distinct(table.grid.cells[table.grid.cells[:, c] > 0, -1]) == 1 for c in columns)
    long = rater or (len(table) >= 1.5 * distinct(image) and not numbered and not apart)
    if len(panel) > 1 and (layout not in ("", "raters") or len({table.names[c] for c in panel}) < len(panel)):
        raise which_column(table, panel)
    if not panel and (layout == "raters" or not (layout or long)) and (numeric := [*filter(table.is_numeric, columns)]):
        panel = rater_columns(table, numeric)
    if len(panel) > 1:
        table.use("ratings", panel)
        uses = Counter(table.names)
        people = [table.names[c] if uses[table.names[c]] == 1 else f"{table.names[c]} ({c + 1})" for c in panel]
        return table.votes("raters", table.checked_ratings(panel), names, rater=np.array(people, object))
    guess = rater or _rater_by_values(table, [c for c in table.free if not table.is_numeric(c)], image)
    table.use("ratings", panel or [rating_column(table, [c for c in columns if c not in guess], image, guess)])
    return _single_column(table, table.jobs["ratings"][0], names, image)


def _single_column(table: Table, column: int, names: np.ndarray, image: np.ndarray) -> Votes:
    """One rating a row: a vote, a label or a mean. With a column of counts, a row stands for several votes."""
    values, weight, rater = table.checked_ratings([column]), None, table.jobs["rater"]
    layout, rated = table.options.layout.replace("raters", ""), np.isfinite(values[:, 0])
    level = np.unique(values[rated], return_inverse=True)[1].ravel()
    repeated, uneven = rated.sum() >= 1.1 * distinct(image[rated]), (values % 1 > 0).any()
    once_each = repeated and not rater and layout != "means" and distinct(pair_codes(image[rated], level)) == len(level)
    if once_each and (tallies := _tally_columns(table, image, points=distinct(level))):
        table.use("counts", tallies[:1])
        layout, weight = "votes", read_counts(table, tallies[:1])
        values[weight == 0] = np.nan
    # A mean may be copied onto each of its image's rows.
    are_means = uneven and (determines(image[rated], level) if repeated else not rater)
    if not layout and (are_means or (table.roles[column] == "mean" and not rater)):
        layout = "means"
    elif not layout:
        layout = "votes" if rater or len(table) > distinct(image) else "labels"
    if layout == "votes" and not rater and weight is None:
        table.use("rater", rater := _rater_by_values(table, table.free, image))
    people = np.take(*table.levels(rater[0]))[:, None] if rater else None
    votes = table.votes(layout, values, names, rater=people, weight=weight)
    votes.trait = "" if table.is_unnamed(column) else table.names[column]
    return votes


def _tally_columns(table: Table, image: np.ndarray, points: int) -> list[int]:
    """What counts the votes, in a table where an image never has the same rating twice. Raters would collide."""
    named = [c for c in table.free if table.roles[c] == "count"]
    if named or points > MOST_POINTS or len(image) < 2.5 * max(FEW, distinct(image)):
        return named
    numeric = {c: table.grid.cells[:, c] for c in table.free if table.is_numeric(c) and not is_metadata(table.names[c])}
    return [
        c for c, cells in numeric.items() if distinct(image) < distinct(pair_codes(image, cells)) < 0.9 * len(image)
    ]


def _rater_by_values(table: Table, columns: list[int], image: np.ndarray) -> list[int]:
    """The column, if any, in which a value comes with many images but seldom twice with one."""
    rows, merits = sample_rows(image), {}
    for column in columns if len(rows) >= 1.5 * distinct(image[rows]) else ():
        cells, name, numeric = table.grid.cells[rows, column], table.names[column], table.is_numeric(column)
        once = distinct(pair_codes(image[rows], cells)) / len(rows)
        # Trial numbers and times seldom meet an image twice either, but they change from each row to the next.
        enough = 1 if numeric and np.diff(cells).astype(bool).mean() > 0.5 else 0.7
        other = table.roles[column] in ("trait", "rating") or (is_metadata(name) and "id" not in words(name).split())
        if once >= enough and 1 < distinct(cells) <= len(rows) / 2 and cells.all() and not other:
            merits[column] = (-round(once, 2), numeric, distinct(cells))
    return sorted(merits, key=merits.__getitem__)[:1]


def _rows_without_an_image(table: Table, finder: Finder) -> np.ndarray:
    """[R] rows such as instructions, units and totals, as opposed to those whose image is only missing."""
    texts, level = table.levels(table.jobs["images"][-1])
    files = np.array([is_file_name(text) for text in texts])
    odd = ~files & [not finder.matches(text) for text in texts]
    if files.sum() < 0.9 * (~odd).sum() or odd.all():  # Without extensions, any text beside a rating may be a name.
        rows = np.flatnonzero(odd[level])
        rated = np.isin(np.arange(len(texts)), level[rows][np.isfinite(table.ratings(table.free, rows)).any(1)])
        no_name = [np.isnan(number(text)) or bool(SUMMARY_OR_NAME.fullmatch(words(text))) for text in texts]
        odd &= (~rated & ~odd.all()) | no_name
    return odd[level]


def _require_no_ratings(table: Table, whole: Table, rows: np.ndarray) -> None:
    """Stop if one of the `whole` table's rows without an image has a rating, unless it is a row of totals."""
    values = whole.ratings(columns := table.jobs["ratings"], rows)
    rated = np.isfinite(values).any(1)
    for row, own in zip(rows[rated], values[rated], strict=True):
        cells = whole.grid.row(row)
        if SUMMARY_OR_NAME.fullmatch(words(cells[table.jobs["images"][-1]] or cells[0])):
            continue
        name = statistic(own, table.ratings(columns).T)  # One whole number may equal a median by chance.
        if not (name == "sum" or (name and ((own % 1 > 0).any() or len(columns) > 3))):
            raise FbpError(
                f"{table.source}, {whole.at(row)} has a rating but no image: {some(cells, 12)}. Name its image, pick "
                f"the right rows with --where, or leave out all such rows ({rated.sum():,}) with --skip-missing."
            )


def _pick_trait_rows(table: Table) -> tuple[str, str]:
    """If --rating-column names a value and no column, keep its rows. Returns it, and the rest of the option."""
    wanted = table.options.rating_column
    for part in [] if table.named(wanted) else [p for p in (wanted, *items(wanted)) if p and not table.named(p)]:
        for column in sorted(table.free, key=lambda c: table.roles[c] != "trait"):
            if not table.is_numeric(column) and (rows := rows_with(table, column, [part])).any():
                table.drop(~rows, f"not {part!r} in {table.quote([column])}")
                return part, wanted.replace(part, "", 1).strip(', "')
    return "", wanted


def _find_named_columns(table: Table, image: np.ndarray) -> None:
    """Give the rater, subject, group and split columns their jobs, by option or by heading."""
    groups = [name for name in items(table.options.group_column) if name != FOLDER or table.named(name)]
    table.use("group", [table.named(name, "group_column")[0] for name in groups])
    for job in ("rater", "subject", "split"):
        table.use(job, table.given(f"{job}_column")[:1])
    if table.origin and is_split(table.levels(table.origin)[0].tolist()):
        table.use("split", [table.origin])
    # With one row an image and no column named for ratings, numbers under `judge` or `expert` are that person's.
    wide = len(table) == distinct(image) and not table.jobs["ratings"] and not {"rating", "mean"} & set(table.roles)
    for job in ("rater", "subject", "group", "split"):
        people = table.options.layout == "raters" or (wide and job == "rater")
        found = [c for c in table.free if table.roles[c] == job and not (people and table.is_numeric(c))]
        if job == "split":  # `set` may as well be a set of stimuli.
            found = [c for c in found if words(table.names[c]) == "split" or fold(table.grid.row(0)[c]) in SPLITS]
        if table.jobs[job] or getattr(table.options, f"{job}_column") or not found:
            continue
        if len(found) > 1 and job != "rater":
            raise FbpError(f"{table.quote(found)} could each be the {job}. Pick one with {flag(job + '_column')}.")
        column = max(found, key=lambda c: distinct(table.grid.cells[:, c]))
        texts, level = table.levels(column)
        said = ~np.isnan([number(text) for text in texts])[level]
        if job in ("rater", "split") or determines(image[said], level[said]):
            table.use(job, [column])
        elif job == "subject" and not table.jobs["rater"]:  # An experiment's subjects are its raters.
            table.use("rater", [column])
