"""Which column names the images."""

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.evidence import determines, distinct, is_counter
from fbp_jax.data.ratings.finder import Finder, is_file_name
from fbp_jax.data.ratings.headings import is_metadata, role, words
from fbp_jax.data.ratings.scales import MOST_POINTS
from fbp_jax.data.ratings.table import Table
from fbp_jax.settings.reading import flag, question


def image_candidates(table: Table, finder: Finder) -> list[int]:
    """The columns with the best sign of naming images: file names; else ids that fit files; else numbers that do."""
    rows = np.random.default_rng(0).integers(len(table), size=500) if len(table) > 500 else np.arange(len(table))
    cells = {c: sorted(set(table.texts(c, rows)) - {""}) for c in table.free if c != table.origin}
    files = [c for c in cells if sum(map(is_file_name, cells[c])) >= min(2, len(table))]
    hits = {c: sum(bool(finder.matches(cell)) for cell in cells[c]) for c in files or cells}
    if files:
        return [c for c in files if hits[c]] or files
    named = [c for c in cells if table.roles[c] == "image"]
    fitting = [c for c in cells if hits[c] and table.roles[c] in ("", "image", "id", "subject")]
    most = max((hits[c] for c in fitting + named if not table.is_numeric(c)), default=0)
    if texts := [c for c in fitting if not table.is_numeric(c) and hits[c] >= max(0.8 * most, 1 + bool(named))]:
        return texts
    fitting = [c for c in fitting if table.roles[c] or not is_metadata(table.names[c])] or fitting
    if named:  # The heading settles it, unless it is over row numbers, or another heading speaks of images too.
        rivals = [c for c in fitting if c not in named and abs(hits[c] - hits[named[0]]) < 0.2 * hits[c]]
        row_numbers = is_counter(table.ratings(named[0], slice(1000)))
        return named + [c for c in rivals if row_numbers or "image" in map(role, words(table.names[c]).split())]
    # A few numbers fit files by chance, as ratings from 1 to 7 do.
    best_share = max((hits[c] / len(cells[c]) for c in fitting), default=0)
    many = [c for c in fitting if hits[c] > max(MOST_POINTS, 0.8 * best_share * len(cells[c]))]
    return [c for c in fitting if c in many or hits[c] >= 0.8 * max(hits[other] for other in fitting)]


def image_columns(table: Table, finder: Finder) -> list[int]:
    """The column of names, after the column of their folders if --image-column gives one."""
    given, found = table.given("image_column"), image_candidates(table, finder)
    if not given and not found:
        text = f"No column or heading of {table.source} names images. {finder.none_found(table.grid.row(0))}"
        raise FbpError(f"{text}, or their column with --image-column; the columns are {table.quote(table.free)}.")
    image = given[-1] if given else min(found, key=lambda c: table.roles[c] != "image")
    if not (others := [column for column in found if column != image]):
        return given or [image]
    cells = table.grid.cells[(table.grid.cells[:, found] > 0).all(1)]
    shared = [c for c in others if not table.is_numeric(c) and np.isin(cells[:, c], cells[:, image]).any()]
    pairs = [c for c in shared if (cells[:, c] != cells[:, image]).any()]
    has_a_scale = any(distinct(cells[:, c]) > 3 for c in table.free if table.roles[c] == "rating")
    if pairs and not (given and has_a_scale):
        raise FbpError(
            f"{table.source} compares images, in {table.quote([image, *pairs])}. Pairwise comparisons cannot be "
            "read. If only one is rated, name it in --image-column and the other in --ignore-columns."
        )
    # A second column is harmless if it means the same files, or goes with a first that is named for the job.
    files = {tuple(tuple(finder.matches(name)) for name in table.grid.text[cells[:500, c]]) for c in found}
    follow = all(determines(cells[:, image], cells[:, c]) and table.roles[c] != "image" for c in others)
    if given or len(files) == 1 or (follow and table.roles[image] == "image" and not table.is_numeric(image)):
        return given or [image]
    readings = {flag("image_column", table.names[c]): f"the images are {table.examples(c)}" for c in found}
    readings["(none)"] = "they are pairwise comparisons, which cannot be read"
    raise FbpError(question(f"In {table.source}, {table.quote(found)} each name images.", readings))
