"""Tables with the images down a column: votes, raters, counts, labels and means."""

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers import names
from fbp_jax.data.readers.cells import factorise, fold, has_image_suffix, is_number, number, some
from fbp_jax.data.readers.counts import read_counts
from fbp_jax.data.readers.finder import Finder
from fbp_jax.data.readers.options import LAYOUTS, flag, items
from fbp_jax.data.readers.ratings import Choice, choose_ratings
from fbp_jax.data.readers.table import HEAD, NotRatingsError, Table
from fbp_jax.data.readers.tally import SPLITS, Entries


def image_column(table: Table, finder: Finder) -> int:
    """The column that names the images, by its heading and by which files exist."""
    if (given := table.given("image")) is not None:
        return given
    step = max(1, len(table.body) // HEAD)
    merits, files = {}, {}
    for column in table.columns:
        cells, role = table.body.text[table.body.cells[::step, column]], table.roles[column]
        suffixed = sum(map(has_image_suffix, cells)) > len(cells) / 3
        numeric = sum(map(is_number, cells)) > np.count_nonzero(cells) / 2
        first = column == table.columns[0] and not role
        if not suffixed and role not in ("image", "maybe image") and (numeric and not first):
            continue
        files[column] = [finder.find(cell) for cell in cells]
        found = any(files[column]) and (suffixed or role not in ("rater", "rating"))
        if found or suffixed or role == "image":
            merits[column] = (
                found and (role == "image" or not numeric),
                suffixed,
                role == "image",
                bool(role),
            )
    if not merits:
        raise NotRatingsError(
            f"No column of {table.body.source} names images in {finder.root}. Give their folder with "
            f"--images or their column with --image-column; the columns are {table.quote(table.columns, 12)}."
        )
    best = [column for column, merit in merits.items() if merit == max(merits.values())]
    if any(files[column] != files[best[0]] for column in best):
        raise FbpError(f"{table.quote(best)} in {table.body.source} all name images. Pick one with --image-column.")
    return best[0]


def row_entries(table: Table, image: int, finder: Finder) -> Entries:
    _drop_other_rows(table, image, finder)
    wanted = _pick_trait_rows(table, image)
    about = _about_columns(table, image)
    free = [column for column in table.columns if column != image and column not in about.values()]
    pictures = table.body.cells[:, image]
    distinct = len(np.unique(pictures))
    repeated = distinct < len(pictures)
    long = "rater" in about or len(pictures) > 2 * distinct
    choice = choose_ratings(table, free, wanted=wanted, long=long)
    columns = list(choice.columns)
    rater = table.body.column(about["rater"]) if "rater" in about else None
    weight, points = None, np.array(choice.points)
    if choice.layout == "counts":
        layout, weight = "counts", read_counts(table, columns).ravel()
        points[np.isin(points, [number(code) for code in items(table.options.missing)])] = np.nan
        values, rater = np.tile(points, (len(table.body), 1)), None
        values = np.where(weight.reshape(values.shape) > 0, values, np.nan)
    elif choice.layout == "raters":
        layout, values = "raters", table.checked_ratings(columns)
        rater = np.tile(np.array([table.names[column] for column in columns], object), len(values))
    else:
        values = table.checked_ratings(columns)
        layout = _single_layout(table, choice, values, distinct, has_raters=rater is not None)
        tallies = [column for column in free if table.roles[column] == "count" and column not in columns]
        if tallies and repeated and rater is None and layout != "means" and _is_tally(pictures, values):
            layout, weight = "votes", read_counts(table, tallies[:1]).ravel()
            values[weight == 0], about["count"] = np.nan, tallies[0]

    if (nameless := (pictures == 0) & np.isfinite(values).any(1)).any():
        raise FbpError(
            f"{table.body.at(int(nameless.argmax()))} has a rating but no image in {table.quote([image])}. "
            "Fill in the image, or delete the row."
        )
    parts = [f"images in {table.quote([image])}", f"ratings in {table.quote(columns, 5)}"]
    parts += [f"{role}s in {table.quote([column])}" for role, column in about.items()]
    table.notes.insert(0, f"Read {table.body.source} as {LAYOUTS[layout]}: {'; '.join(parts)}.")
    table.note_unused([image, *columns, *about.values()])
    facts = {
        key: _texts(table, about[key]).repeat(len(columns)) for key in ("subject", "group", "split") if key in about
    }
    entries = Entries(
        layout, table.body.column(image).repeat(len(columns)), values.ravel(), rater, weight,
        facts.get("subject"), facts.get("group"), facts.get("split"), tuple(points), table.notes,
    )  # fmt: skip
    return entries.take((pictures > 0).repeat(len(columns)))


def _texts(table: Table, column: int) -> np.ndarray:
    """A column's cells, with NA and its like as empty ones."""
    return np.where(np.isnan(table.body.number[table.body.cells[:, column]]), "", table.body.column(column))


def _is_tally(pictures: np.ndarray, values: np.ndarray) -> bool:
    """Whether each image has each rating in one row at most, as when a further column counts the votes."""
    return len(np.unique(pictures + 1j * np.nan_to_num(values[:, 0]))) == len(pictures)


def _single_layout(table: Table, choice: Choice, values: np.ndarray, images: int, *, has_raters: bool) -> str:
    if table.options.layout in ("votes", "labels", "means"):
        return table.options.layout
    uneven = (values[np.isfinite(values)] % 1).any()
    if not has_raters and (table.roles[choice.columns[0]] == "mean" or (uneven and len(values) < 1.1 * images)):
        return "means"
    return "votes" if has_raters or len(values) > images else "labels"


def _drop_other_rows(table: Table, image: int, finder: Finder) -> None:
    """Leave out a row of units or further names under the header, and totals."""

    def is_image(row: int) -> bool:
        cell = table.body.text[table.body.cells[row, image]]
        return has_image_suffix(cell) or bool(finder.find(cell))

    extra = np.zeros(len(table.body), bool)
    for row in range(min(2, len(table.body) - 1)):
        cells = table.body.cells[row]
        recurs = (table.body.cells[row + 1 :] == cells).any(0) & (cells > 0)
        if (
            is_image(row)
            or np.isfinite(table.body.number[cells]).any()
            or (recurs.any() and not extra.any() and not is_image(row + 1))
            or np.isfinite(table.rating[cells]).any()
        ):
            break
        extra[row] = True
        for column in filter(table.is_unnamed, table.columns):
            table.names[column] = table.body.text[cells[column]] or table.names[column]
    table.drop(extra, "more header rows")

    tail = range(max(0, len(table.body) - HEAD), len(table.body))
    labels = ["" if is_image(row) else next(filter(None, table.body.row(row))) for row in tail]
    totals = table.summary_rows(labels)
    # Subtotals stand between the rows, under the image's heading or a neighbouring one.
    for cell in np.unique(table.body.cells[:, image]).tolist():
        text = table.body.text[cell]
        if (
            len(text) < 20
            and text[:1].isalpha()
            and not has_image_suffix(text)
            and names.is_summary(text)
            and not finder.find(text)
        ):
            totals |= table.body.cells[:, image] == cell
    table.drop(totals, "totals")


def _pick_trait_rows(table: Table, image: int) -> str:
    """Where a column gives each row's trait, keep one trait. Returns what is left of --rating-column."""
    wanted = table.options.rating_column
    for column in (c for c in table.columns if table.roles[c] == "trait"):
        traits, codes = factorise(map(fold, table.body.column(column)))
        picked = [part for part in (wanted, *wanted.split(",")) if part.strip() and fold(part) in traits]
        if picked:
            table.body = table.body.take(codes == traits.index(fold(picked[0])))
            table.notes.append(f"Only the rows with {picked[0]!r} in {table.quote([column])} are read.")
            return wanted.replace(picked[0], "", 1).strip(", ")
        if _varies_within_an_image(table, image, column):
            raise FbpError(
                f"{table.body.source} rates several traits in {table.quote([column])}: {some(traits)}. "
                "Pick one with --rating-column. If they are one trait, name the column in --ignore-columns."
            )
    return wanted


def _varies_within_an_image(table: Table, image: int, column: int) -> bool:
    cells = table.body.cells[:, [image, column]].astype(np.int64)
    cells = cells[cells.all(1) & ~np.isnan(table.body.number[cells[:, 1]])]
    distinct, place = np.unique(cells[:, 1], return_inverse=True)
    codes = factorise(map(fold, table.body.text[distinct]))[1][place]
    return len(np.unique(cells[:, 0] * len(table.body.text) + codes)) > len(np.unique(cells[:, 0]))


def _about_columns(table: Table, image: int) -> dict[str, int]:
    """The rater, subject, group and split columns, as far as there are any."""
    about = {role: c for role in ("rater", "subject", "group", "split") if (c := table.given(role)) is not None}
    taken = {
        image,
        *about.values(),
        *(table.named(table.options.rating_column) if table.options.rating_column else ()),
    }
    for role in ("rater", "subject", "group", "split"):
        found = [c for c in table.columns if table.roles[c] == role and c not in taken]
        if role == "split":  # `set` may as well be a set of stimuli.
            found = [c for c in found if names.words(table.names[c]) == "split" or fold(table.body.row(0)[c]) in SPLITS]
        if role in about or not found:
            continue
        if len(found) > 1 and role != "rater":
            raise FbpError(f"{table.quote(found)} could each be the {role}. Pick one with {flag(role + '_column')}.")
        column = max(found, key=lambda c: len(np.unique(table.body.cells[:, c])))
        if role not in ("subject", "group") or not _varies_within_an_image(table, image, column):
            about[role] = column
        elif role == "subject" and "rater" not in about:  # An experiment's subjects are its raters.
            about["rater"] = column
        elif role == "subject":
            about[role] = column
        else:
            table.notes.append(
                f"{table.quote([column])} differs between an image's rows, so it is not the image's group."
            )
    return about
