"""One column an image and one row a rater, as survey tools export them."""

import itertools
import re
from collections import Counter

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import fold, has_image_suffix, is_number, some
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.header import HEAD, image_in
from fbp_jax.data.ratings.headings import SUMMARY, SUMMARY_OR_NAME, is_metadata, role, shape, traits_in, words
from fbp_jax.data.ratings.layouts.raters import summaries
from fbp_jax.data.ratings.table import Table
from fbp_jax.data.ratings.tally import FOLDER, Votes
from fbp_jax.settings.reading import LAYOUTS, flag, items, joined, question


def images_in_headings(table: Table, finder: Finder) -> dict[int, str]:
    """The image that each column is about, or {} if the table has another layout."""
    told, roles = table.options.layout == "images", {table.roles[c] for c in table.free}
    files_down = any(sum(map(has_image_suffix, table.texts(c, slice(2, 7)))) > 2 for c in table.free)
    if not told and (table.options.layout or table.options.image_column or "image" in roles or files_down):
        return {}
    images = {c: image for c in table.free if (image := image_in(table.names[c], finder))}
    if len(set(images.values())) > 1:
        return _with_missing_images(table, images)
    # Images with numbers for names look like any other numbers, so the rest of the table must tell.
    numbered = {c: table.names[c] for c in table.free if is_number(table.names[c])}
    if told and len(numbered) < 2:
        raise FbpError(f"No header row of {table.source} names images. {finder.none_found(table.names)}.")
    if len(numbered) < 2 or told or roles & {"rater", "subject"}:
        return numbered if len(numbered) > 1 else {}
    hits = {c: [cell for cell in table.texts(c, slice(HEAD)) if finder.matches(cell)] for c in table.free}
    down = [cell for c in hits if c not in numbered for cell in hits[c] if c == table.free[0] or not is_number(cell)]
    across = table.free[0] not in numbered and all(map(finder.matches, numbered.values()))
    if across and down and all(map(is_number, down)):
        readings = {f"--layout {layout}": LAYOUTS[layout] for layout in ("images", "raters", "counts")}
        raise FbpError(question(f"{table.source} has numbers that fit images both across and down.", readings))
    return numbered if across and not down else {}


def survey_votes(table: Table, images: dict[int, str]) -> Votes:
    if table.options.subject_column or table.options.split_column or table.options.group_column not in ("", FOLDER):
        raise FbpError(f"With one column an image, no column describes the images. Only --group-column {FOLDER} works.")
    columns, trait = _one_question(table, images)
    table.use("ratings", columns)
    table.leave(list(images), "other questions")
    # Qualtrics and SurveyMonkey keep their own columns' names in the upper row.
    jobs = {c: (table.roles[c], role(table.grid.above[c])) for c in table.free}
    named = [c for job in ("rater", "subject", "id") for c in jobs if job in jobs[c]]
    table.use("rater", (table.given("rater_column") or named)[:1])
    _drop_other_rows(table, columns)
    raters = np.array([table.at(row) for row in range(len(table))], object)
    for column in table.jobs["rater"]:
        raters = np.where(table.grid.cells[:, column] > 0, table.texts(column), raters)
    shown = np.array([images[column] for column in columns], object)
    votes = table.votes("images", table.checked_ratings(columns), shown, rater=raters[:, None])
    votes.trait = trait
    return votes


def _around(heading: str, image: str) -> tuple[str, str]:
    """What a heading says before and after the image's name."""
    match = re.search(rf"(?<![^\W_]){re.escape(image)}(?![^\W_])", heading)
    return (heading[: match.start()], heading[match.end() :]) if match else ("", "")


def _with_missing_images(table: Table, images: dict[int, str]) -> dict[int, str]:
    """Add the columns that are made like the others but whose files were not found, so that they get reported."""
    frames = Counter(_around(table.names[c], image) for c, image in images.items()).most_common(20)
    shapes, cells, found = set(map(shape, images.values())), table.grid.cells[-HEAD:], dict(images)
    answers = np.union1d(cells[:, list(images)], [0])
    for ((before, after), count), column in itertools.product(frames, table.free):
        name = table.names[column].removeprefix(before).removesuffix(after)
        if not name or before + name + after != table.names[column]:
            continue
        other = role(name) or is_metadata(name) or shape(name) == "q #" or "?" in name or len(shapes) < len(images) / 2
        like_the_rest = shape(name) in shapes or ((before or not other) and np.isin(cells[:, column], answers).all())
        # `my face 3.jpg` is missing, and is not `3.jpg`, if most headings are whole names.
        longer = count > len(images) / 2 and has_image_suffix(name) and name.endswith(f" {found.get(column)}")
        if longer or (like_the_rest and column not in found):
            found[column] = name
    return dict(sorted(found.items()))


def _one_question(table: Table, images: dict[int, str]) -> tuple[list[int], str]:
    """The columns of the question that is meant, and its wording."""
    codes = {c: re.sub(r"_\d+$", "", table.topics[c]) for c in images}  # Q3_12 is the twelfth item of Q3.
    full = {c: words(" ".join([codes[c], *_around(table.names[c], image)])) for c, image in images.items()}
    wording = {c: " ".join(re.sub(r"\b(q )?\d+\b", "", text).split()) for c, text in full.items()}
    wanted = [words(part) for part in items(table.options.rating_column)]
    chosen = [c for c in images if not wanted or wording[c] in wanted or full[c] in wanted]
    chosen = chosen or [c for c in images if any(f" {part} " in f" {full[c]} " for part in wanted)]
    chosen = chosen or [c for c in images if any(part in full[c] for part in wanted)]
    if len(set(map(fold, images.values()))) < len(images):  # Each image may also have a time, or a comment.
        chosen = [c for c in chosen if not is_metadata(" ".join(wording[c].split()[-3:]))] or chosen
    covered, asked = {fold(images[c]) for c in chosen}, {full[c] for c in chosen}
    several = len(asked) > 1 and (len(covered) < len(chosen) or (len(traits_in(asked)) > 1 and not wanted))
    if not chosen or (several and not table.options.repeats):
        labels = wording if len({wording[c] for c in chosen or images}) > 1 else full
        kinds = {kind: f"{count} columns" for kind, count in Counter(labels[c] for c in chosen or images).items()}
        text = f"{table.source} asks about the images in these ways: {some(kinds, 200)}."
        raise table.which_trait(text, kinds, {"--repeats all": "they are one question"})
    # An image with headings of its own, where the others share theirs, may have had them cut short.
    usual = {full[c] for c in images if fold(images[c]) in covered}
    if wanted and usual > asked and (odd := [c for c in images if full[c] not in usual]):
        readings = {flag("rating_column", joined([*wanted, full[c]])): "it is the same question" for c in odd}
        text = f"In {table.source}, {table.quote(odd)} are headed unlike the rest."
        raise FbpError(question(text, readings | {table.ignoring(odd): "none is"}))
    return chosen, table.options.rating_column or wording[chosen[0]]


def _drop_other_rows(table: Table, columns: list[int]) -> None:
    """Leave out a further header row, and rows of means, deviations and the like."""
    first, rest = table.grid.cells[0, columns], table.grid.cells[1:, columns]
    if not np.isfinite(table.ratings(columns, slice(1))).any() and not np.isin(first[first > 0], rest).any():
        table.drop(np.arange(len(table)) == 0, "without ratings")
    others = table.grid.text[table.grid.cells[:, table.jobs["rater"] + table.free]]
    labels, values = [next(filter(None, row), "") for row in others], table.clean_ratings(columns[:200]).T
    sure, possible = summaries(values, labels, np.ones(len(table), bool))
    uneven = (values % 0.5 > 0).any(0)
    uneven &= 2 * uneven.sum() <= len(uneven)  # Among raters with sliders, fractions say nothing.
    for row, label in enumerate(map(words, labels)):
        signs = [SUMMARY_OR_NAME.fullmatch(label), uneven[row], row and sure[row - 1]]
        sure[row] |= bool(SUMMARY.fullmatch(label)) or sum(map(bool, signs)) > 1
    if not (sure[-1] or table.options.layout) and (possible[-1] or (uneven[-1] and uneven.sum() < 4 <= len(table))):
        advice = "If it is one, leave it out with --where or delete it. If it is a rater, pass --layout images"
        raise FbpError(f"{table.source}, {table.at(-1)} ({labels[-1]!r}) looks like a summary. {advice}.")
    table.drop(sure, f"summaries ({some(np.array(labels, object)[sure])})")
