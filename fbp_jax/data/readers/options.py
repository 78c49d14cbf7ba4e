"""What a user can say about how to read their files. Each field is a command-line flag."""

from dataclasses import dataclass, field
from typing import Any


def _option(text: str, default: str | bool = "") -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    """Everything is optional: an empty field is worked out from the files, or asked for by name."""

    images: str = _option("folder that holds the images (default: the table's folder)")
    layout: str = _option("votes, raters, images, counts, labels or means (default: from the header)")
    sheet: str = _option("name of the workbook's sheet to read")
    image_column: str = _option("column that names the images")
    rating_column: str = _option("column of ratings, or the trait to pick; several columns with commas")
    rater_column: str = _option("column that names the raters")
    subject_column: str = _option("column that names the person shown, kept to one side of a split")
    group_column: str = _option("column of groups, for figures per group")
    split_column: str = _option("column that says train, val or test")
    ignore_columns: str = _option("columns to leave out, comma-separated")
    order: str = _option("ratings in words, lowest first, comma-separated")
    scale: str = _option("lowest and highest rating, such as 1..7 (default: from the ratings)")
    missing: str = _option("codes that mean no rating, comma-separated, such as 0,9")
    repeats: str = _option("keep, first or last: what to do where a rating is given more than once")
    skip_missing: bool = _option("go on without the images that are missing or unreadable", False)


def flag(name: str) -> str:
    """The command-line spelling of a field."""
    return "--" + name.replace("_", "-")
