"""Whether a column that was not read divides the votes: into traits, into practice and test, or into folders."""

import re
from pathlib import Path

import numpy as np

from fbp_jax.core.dataset import factorise
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings import evidence
from fbp_jax.data.ratings.cells import fold, some
from fbp_jax.data.ratings.evidence import determines, distinct, pair_codes
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.headings import NUMBERED_RATER, shape, traits_in, words
from fbp_jax.data.ratings.scales import is_missing_code
from fbp_jax.data.ratings.table import Table
from fbp_jax.data.ratings.tally import Votes
from fbp_jax.settings.reading import flag, joined, question

_MOST_LEVELS = 100


def require_one_kind(table: Table, votes: Votes, finder: Finder) -> None:
    kept = evidence.sample_rows(image := factorise(votes.image)[1])
    kept = kept[~is_missing_code(votes.value[kept], table.options)]
    image, values, rows = image[kept], votes.value[kept], votes.row[kept]
    raters = None if votes.rater is None else factorise(votes.rater[kept])[1]
    # Raters who are known only by their values, or by their tables, could also be the questions put to one person.
    given = table.options.rater_column or table.options.sheet or votes.layout != "votes"
    guessed = [c for c in table.jobs["rater"] if table.roles[c] not in ("rater", "subject") and not given]
    guessed += [c for c in table.free if c == table.origin and votes.layout == "raters"]
    for column in sorted({*guessed, *table.free}, key=lambda c: (table.roles[c] != "trait", c)):
        name, ignore, rater = table.names[column], table.ignoring([column]), None if column in guessed else raters
        if not 1 < distinct(table.grid.cells[rows, column]) <= _MOST_LEVELS or f"{name}=" in table.options.where:
            continue
        texts, level = table.levels(column, rows)
        if table.jobs["images"] and _names_folders(texts, level, votes.image[kept], finder):
            both = flag("image_column", joined([name, table.names[table.jobs["images"][-1]]]))
            readings = {both: "each image is in its row's folder, under --images", ignore: "they are the same images"}
            raise FbpError(question(f"In {table.source}, {name!r} names folders: {some(texts)}.", readings))
        if column not in guessed and (practice := _practice(texts, level, image, rater)):
            readings = {flag("where", f"{name}!={practice}"): "without those rows", ignore: "with them"}
            raise FbpError(question(f"In {table.source}, {practice!r} in {name!r} looks like practice.", readings))
        is_a_measure = table.is_numeric(column) and evidence.agree(image, table.ratings(column, rows))
        if determines(image, level) or is_a_measure:
            continue
        if table.roles[column] == "trait" or _are_traits(texts, level, image, rater, values):
            texts, level = table.levels(column, votes.row)
            sizes, sums = np.bincount(level), np.bincount(level, votes.value)
            traits = {t: f"{n:,} ratings, of mean {s / n:.3g}" for t, n, s in zip(texts, sizes, sums, strict=True)}
            others = {ignore: "they are one trait"} | ({flag("rater_column", name): "raters"} if rater is None else {})
            text = f"{table.source} may hold several traits or tasks in {name!r}: {some(texts, 200)}."
            raise table.which_trait(text, traits, others, by=name)


def _names_folders(texts: np.ndarray, level: np.ndarray, images: np.ndarray, finder: Finder) -> bool:
    """Whether some row's bare name fits a file in a folder that the column names, but in another row."""
    folders, step = [fold(text) for text in texts], len(level) // 500 + 1
    rows = {(own, name) for own, name in zip(level[::step], images[::step], strict=True) if not set(name) & set("/\\")}
    found = ((own, fold(Path(path).parent.name)) for own, name in rows for path in finder.matches(name))
    return any(parent in folders and parent != folders[own] for own, parent in found)


def _practice(texts: np.ndarray, level: np.ndarray, image: np.ndarray, rater: np.ndarray | None) -> str:
    """The level that is called practice, or that is short, opens each rater's rows and never comes back; or ""."""
    first, sizes = level == level[0], np.bincount(level)
    starts = np.diff(np.zeros_like(level) if rater is None else rater, prepend=-1) != 0
    short = 1 < len(texts) <= 4 and 3 * first.sum() <= np.delete(sizes, level[0]).mean()
    opens = first[starts].all() and not (first[1:] & ~first[:-1] & ~starts[1:]).any()
    # A table sorted by some fact about the images starts like that too, unless it is a log of several raters.
    is_log = not determines(image, level) if rater is None else 1 < starts.sum() == distinct(rater)
    named = (text for text in texts if re.search(r"\b(practi[cs]e|warm ?up)\b", words(text)))
    return next(named, texts[level[0]] if short and opens and is_log else "")


def _are_traits(
    texts: np.ndarray, level: np.ndarray, image: np.ndarray, rater: np.ndarray | None, values: np.ndarray
) -> bool:
    """Whether the levels of a column, which differ within an image, are different questions."""
    if determines(np.unique(values, return_inverse=True)[1], level) and len(values) > 2 * distinct(values):
        return False  # It is the rating again, in words or coarser.
    if len(traits_in(texts)) > max(1, len(texts) / 2):
        return True
    numbered = len(set(map(shape, texts))) == 1 and "#" in shape(texts[0])
    if rater is not None:  # Does a rater see an image once for each level?
        repeats = len(image) - distinct(vote := pair_codes(image, rater))
        if not numbered and distinct(pair_codes(vote, level)) - distinct(vote) > max(0.9 * repeats, 0.02 * len(vote)):
            return len(texts) < distinct(image) or len(texts) < 5
    elif distinct(pair_codes(image, level)) > 0.7 * len(image):  # Each level is one person, or one question.
        numbered_raters = all(NUMBERED_RATER.fullmatch(words(text)) for text in texts)
        people = numbered_raters or len(texts) > (4 if numbered else 12)
        like_means = len(texts) < 5 and (values % 0.5 > 0).any()
        return not people and (like_means or evidence.raters_disagree(image, level, values))
    return evidence.rank_differently(image, level, values)
