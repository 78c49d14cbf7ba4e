"""From table files to votes: which sheets count, which layout they have, and an account of what was read."""

import dataclasses
from pathlib import Path

from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.ratings.cells import fold, some, spell
from fbp_jax.data.ratings.filters import filter_rows
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.grid import WORKBOOKS, Grid, read_grids, stack
from fbp_jax.data.ratings.header import with_header
from fbp_jax.data.ratings.layouts.image_column import image_candidates
from fbp_jax.data.ratings.layouts.mixtures import require_one_kind
from fbp_jax.data.ratings.layouts.rows import row_votes
from fbp_jax.data.ratings.layouts.survey import images_in_headings, survey_votes
from fbp_jax.data.ratings.table import Table
from fbp_jax.data.ratings.tally import SPLITS, Votes, is_split
from fbp_jax.settings.reading import LAYOUTS, ReadOptions, flag, joined, question


def tables_in(folder: Path) -> list[Path]:
    """The folder's tables: only those such as `train.txt` and `test.txt`, if it has them."""
    found = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".csv", ".tsv", ".txt", *WORKBOOKS))
    found = [path for path in found if not path.name.lower().startswith((".", "~$", "readme", "licen"))]
    sides = [path for path in found if path.stem.lower() in SPLITS]
    return sides if is_split([path.stem for path in sides]) else found


def open_tables(paths: list[Path], finder: Finder, options: ReadOptions, *, alike: bool = False) -> Grid:
    """The files' tables, one below the other. Tables that the user did not name one by one must be `alike`."""
    grids = [grid for path in paths for grid in _sheets(path, finder, options)]
    headings = [set(map(fold, grid.headings)) for grid in grids]
    if alike and any(2 * len(own & headings[0]) <= max(len(own), len(headings[0])) for own in headings):
        raise FbpError(f"These tables have different columns. Give the path of each that is meant:\n{listing(paths)}")
    return stack(grids) if len(grids) > 1 else grids[0]


def _sheets(path: Path, finder: Finder, options: ReadOptions) -> list[Grid]:
    """A file's grid, or a workbook's sheets that name images. Several of those must have been asked for."""
    grids, others = read_grids(path, options.sheet)
    grids, left = [with_header(grid, finder) for grid in grids if len(grid)], dict.fromkeys(others, "was not chosen")
    if not (grids := [grid for grid in grids if len(grid)]):
        raise FbpError(f"{path} is empty, or has no rows of ratings under its header.")
    if len(grids) > 1:
        tables = [Table(grid, ReadOptions()) for grid in grids]
        imageless = [t.grid.name for t in tables if not (image_candidates(t, finder) or images_in_headings(t, finder))]
        left |= dict.fromkeys(imageless if len(imageless) < len(grids) else imageless[1:], "names no images")
    first, *rest = [grid for grid in grids if grid.name not in left]
    if rest and all(len(grid) < len(first) and grid.headings == first.headings for grid in rest):
        rows = set(map(tuple, first.text[first.cells]))
        left |= {g.name: "repeats the first" for g in rest if rows.issuperset(map(tuple, g.text[g.cells]))}
    if (rest := [grid for grid in rest if grid.name not in left]) and not options.sheet:
        names = [grid.name for grid in (first, *rest)]
        readings = {flag("sheet", grid.name): f"its {len(grid):,} rows" for grid in (first, *rest)}
        readings[flag("sheet", joined(names) if "all" in map(fold, names) else "all")] = "all, as raters or as parts"
        raise FbpError(question(f"Several sheets of {path} name images.", readings))
    notes = (*first.notes, *(f"Left out the sheet {name!r}, which {why}." for name, why in left.items()))
    return [dataclasses.replace(first, name=first.name if rest else path.stem, notes=notes), *rest]


def table_votes(grid: Grid, finder: Finder, options: ReadOptions) -> Votes:
    table = Table(grid, options)
    filter_rows(table)
    origins = set(table.levels(table.origin)[0] if table.origin else ())
    images = images_in_headings(table, finder)
    votes = survey_votes(table, images) if images else row_votes(table, finder)
    silent = origins.difference(table.levels(table.origin, votes.row)[0]) if table.origin else set()
    if not len(votes.row) or (silent and not options.skip_missing):
        raise FbpError(
            f"{some(sorted(silent)) or table.source} has no ratings in {table.quote(table.jobs['ratings'])}. See "
            "--rating-column. Tables that are read together need one layout; --skip-missing leaves out the others."
        )
    require_one_kind(table, votes, finder)
    jobs = "; ".join(f"{job} in {table.quote(columns, 12)}" for job, columns in table.jobs.items() if columns)
    lines = [f"Read {table.source} as {LAYOUTS[votes.layout]}: {jobs}. For example:"]
    for v in sorted({0, len(votes.row) // 2, len(votes.row) - 1}):
        by = f" by {votes.rater[v]}" if votes.rater is not None and votes.layout != "means" else ""
        times = f", {votes.weight[v]:g} times" if votes.weight is not None else ""
        lines.append(f"  {table.at(votes.row[v])}: {votes.image[v]} is rated {spell(votes.value[v])}{by}{times}")
    reasons = {c: "not chosen" for c in table.free if c != table.origin} | table.reasons
    votes.notes.insert(0, "\n".join(lines))
    for why in dict.fromkeys(reasons.values()):
        if left := [c for c in reasons if reasons[c] == why and not any(c in used for used in table.jobs.values())]:
            votes.notes.append(f"Left out {len(left):,} of the columns, {why}: {table.quote(left)}.")
    return votes
