"""One column an image and one row a rater, as survey tools export them."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers import names
from fbp_jax.data.readers.cells import IMAGE_SUFFIX, fold, has_image_suffix, is_number, some
from fbp_jax.data.readers.finder import Finder
from fbp_jax.data.readers.grid import Grid
from fbp_jax.data.readers.options import LAYOUTS, ReadOptions
from fbp_jax.data.readers.table import HEAD, Table, named_header, spread, under_header
from fbp_jax.data.readers.tally import Entries

_FILE = re.compile(rf"[^\s\[\]()\"'<>=:,;]+{IMAGE_SUFFIX}(?![a-z0-9])", re.IGNORECASE)
_NOT_A_RATING = re.compile(r"\b(timing|click|page submit|rt|time|comments?|text|confidence|order)\b")
_TRIAL_RUNS = ("survey preview", "preview", "survey test", "spam")


@dataclass(frozen=True)
class ImageHeader:
    row: int
    images: dict[int, str]  # by column


def _mention(cell: str, finder: Finder) -> str:
    """The image that a heading such as `How attractive? [face01]` or `face01_trust` names, or ""."""
    if not cell or is_number(cell) or names.role(cell):
        return ""
    brackets = re.findall(r"[\[(]([^\[\]()]+)[\])]", cell)
    phrases = [cell, *brackets, *re.split(r" - |: |\? |\n", cell)]
    tokens = [token.strip("?.,:;\"'") for token in cell.split()]
    cuts = [part for cut in re.finditer("[_.-]", cell[:80]) for part in (cell[: cut.start()], cell[cut.end() :])]
    files = _FILE.findall(cell)
    for candidate in (
        *phrases,
        *files,
        *(token for token in tokens if not token.isalpha()),
        *sorted(cuts, key=len, reverse=True),
    ):
        if (candidate in brackets or not is_number(candidate)) and finder.find(candidate.strip()):
            return candidate.strip()
    return next(filter(has_image_suffix, [*brackets, *files[-1:]]), "")


def image_header(grid: Grid, finder: Finder, options: ReadOptions) -> ImageHeader | None:
    """The header row that names the images, if the table has this layout."""
    if options.layout not in ("", "images") or options.image_column:
        return None
    named = named_header(grid, options)
    roles = [] if named is None else [names.role(cell) for cell in grid.row(named)]
    if "image" in roles and not options.layout:
        return None
    found = None
    for row in range(min(HEAD, len(grid))):
        images = {c: image for c, cell in enumerate(grid.row(row)) if (image := _mention(cell, finder))}
        if len(set(images.values())) > 1 and (found is None or len(images) > len(found.images)):
            found = ImageHeader(row, images)
        if found and row >= found.row + 2:
            break
    if found:
        below = grid.text[grid.cells[found.row + 1 :][-5:, list(found.images)]].ravel()
        if (
            sum(has_image_suffix(cell) or (not is_number(cell) and bool(finder.find(cell))) for cell in below)
            <= len(below) / 2
        ):
            return found
        return None
    # Images with numbers for names look like any other numbers, so the rest of the header must tell.
    row = int((grid.cells[:HEAD] > 0).sum(1).argmax()) if named is None else named
    numbered = {c: cell for c, cell in enumerate(grid.row(row)) if is_number(cell)}
    if options.layout or "rater" in roles or "subject" in roles:
        if len(numbered) > 1:
            return ImageHeader(row, numbered)
    elif len(numbered) > 1 and 0 not in numbered and all(map(finder.find, numbered.values())):
        if all(is_number(cell) for cell in grid.column(0)[row + 1 : row + HEAD]):
            raise FbpError(
                f"{grid.source} has numbers both across and down. Pass --layout images if the columns are "
                "the images; if the rows are, pass --layout raters or --layout counts."
            )
        if not any(map(finder.find, grid.column(0)[row + 1 : row + HEAD])):
            return ImageHeader(row, numbered)
    if options.layout:
        raise FbpError(
            f"No header row of {grid.source} names images in {finder.root}. Put each image's file name in "
            "its column's heading, and give their folder with --images."
        )
    return None


def survey_entries(grid: Grid, header: ImageHeader, options: ReadOptions) -> Entries:
    options.allow_only(
        f"{LAYOUTS['images']}", "images", "layout", "sheet", "rating_column", "rater_column",
        "ignore_columns", "order", "scale", "missing", "repeats",
    )  # fmt: skip
    headings = grid.row(header.row)
    above = grid.row(header.row - 1) if header.row else [""] * len(headings)
    if sum(map(bool, above)) < 2:  # a title
        above = [""] * len(headings)
    table = under_header(grid, header.row, header.row + 1, options)
    images = _with_missing_images(table, header.images, headings)
    # Qualtrics and SurveyMonkey keep their own columns' names in the upper row.
    for column, name in enumerate(above):
        if name and column not in images and (table.is_unnamed(column) or names.role(name)):
            table.names[column], table.roles[column] = name, names.role(name)
    topics = spread(above)
    questions = {c: names.words(f"{topics[c]} {' '.join(_around(headings[c], image))}") for c, image in images.items()}
    columns = _one_trait(table, {c: questions[c] for c in table.columns if c in images}, images)
    others = [column for column in table.columns if column not in images]
    _drop_other_rows(table, columns, others)

    rater = table.given("rater")
    if rater is None:
        ranked = (c for role in ("rater", "subject", "maybe image") for c in others if table.roles[c] == role)
        rater = next(ranked, None)
    raters = np.array([f"line {line}" for line in table.body.lines], object)
    if rater is not None:
        raters = np.where(table.body.cells[:, rater] > 0, table.body.column(rater), raters)
    values = table.checked_ratings(columns)
    by = "one rater a row" if rater is None else f"raters in {table.quote([rater])}"
    table.notes.insert(0, f"Read {grid.source} as {LAYOUTS['images']} ({table.quote(columns, 3)}), with {by}.")
    table.note_unused([*columns, rater])
    shown = np.array([images[column] for column in columns], object)
    return Entries(
        "images", np.tile(shown, len(values)), values.ravel(), raters.repeat(len(columns)), notes=table.notes
    )


def _around(heading: str, image: str) -> tuple[str, str]:
    """What a heading says before and after the image's name."""
    match = re.search(rf"(?<![^\W_]){re.escape(image)}(?![^\W_])", heading)
    return (heading[: match.start()], heading[match.end() :]) if match else ("", "")


def _with_missing_images(table: Table, images: dict[int, str], headings: list[str]) -> dict[int, str]:
    """Add the columns that are made like the others but whose files were not found, so they get reported."""
    frames = Counter(_around(headings[c], image) for c, image in images.items())
    shapes = {names.shape(image) for image in images.values()}
    cells = table.body.cells[-HEAD:]
    answers = np.union1d(cells[:, list(images)], [0])
    found = dict(images)
    for rank, ((before, after), _) in enumerate(frames.most_common(20)):
        for column, heading in enumerate(headings):
            name = heading[len(before) : len(heading) - len(after)]
            if not (name and heading.startswith(before) and heading.endswith(after)):
                continue
            if column in found:
                # `my face 3.jpg` is missing, and is not `3.jpg`, if the other headings are whole names.
                if rank == 0 and has_image_suffix(name) and name.endswith(" " + found[column]):
                    found[column] = name
                continue
            other = names.role(name) or names.is_bookkeeping(name) or names.shape(name) == "q #" or "?" in name
            if names.shape(name) in shapes or (not other and np.isin(cells[:, column], answers).all()):
                found[column] = name
    return dict(sorted(found.items()))


def _one_trait(table: Table, questions: dict[int, str], images: dict[int, str]) -> list[int]:
    """The columns of the question that is meant, where more than one was asked."""
    asked = {c: " ".join(re.sub(r"\b(q )?\d+\b", "", text).split()) for c, text in questions.items()}
    if wanted := names.words(table.options.rating_column):
        chosen = [c for c, text in questions.items() if f" {wanted} " in f" {text} "]
        chosen = chosen or [c for c, text in questions.items() if wanted in text]
    else:
        chosen = list(asked)
    chosen = [c for c in chosen if not _NOT_A_RATING.search(asked[c])] or chosen
    again = len({fold(images[c]) for c in chosen}) < len(chosen)
    several = (
        len({questions[c] for c in chosen}) > 1 if again else len({names.trait_in(asked[c]) for c in chosen} - {""}) > 1
    )
    if not questions:
        raise FbpError(f"{table.body.source} has no ratings under its images.")
    if not chosen or (several and not (table.options.repeats and len({asked[c] for c in chosen}) == 1)):
        kinds = dict.fromkeys(asked.values()) if len(set(asked.values())) > 1 else dict.fromkeys(questions.values())
        raise FbpError(
            f"{table.body.source} asks about the images in these ways: {some(kinds)}. Pick one with "
            "--rating-column and a word that only that question has. If they are one question, pass "
            "--repeats all."
        )
    return chosen


def _drop_other_rows(table: Table, columns: list[int], others: list[int]) -> None:
    """Leave out further header rows, trial runs of the survey, and totals."""
    body = table.body
    extra = np.zeros(len(body), bool)
    for row in range(min(3, len(body) - 1)):
        cells = body.cells[row, columns]
        recurs = np.isin(cells[cells > 0], body.cells[row + 1 :, columns]).any()
        if any(cell.startswith('{"ImportId"') for cell in body.row(row)):
            extra[: row + 1] = True
        elif extra[:row].all() and cells.any() and np.isinf(table.rating[cells[cells > 0]]).all() and not recurs:
            extra[row] = True
    table.drop(extra, "more header rows")
    for column in others:
        if names.words(table.names[column]) in ("status", "response type", "distribution channel"):
            table.drop(np.isin([fold(cell) for cell in table.body.column(column)], _TRIAL_RUNS), "previews and spam")
    labels = [next(filter(None, row), "") for row in table.body.text[table.body.cells[-HEAD:][:, others]]]
    table.drop(table.summary_rows(labels), "totals")
    values = table.ratings(columns)
    uneven = (np.where(np.isfinite(values), values, 0) % 1 != 0).any(1)
    if len(values) > 2 and uneven[-1] and not uneven[:-1].any() and not labels[-1]:
        raise FbpError(f"{table.body.at(-1)} looks like a row of means. Delete it, or give it a rater's name.")
