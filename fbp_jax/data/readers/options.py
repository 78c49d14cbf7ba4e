"""What a user can say about how to read their files. Each field is a command-line flag."""

import csv
from dataclasses import dataclass, field, fields
from typing import Any

from fbp_jax.core.errors import FbpError

LAYOUTS = {
    "votes": "one row a vote",
    "raters": "one column a rater",
    "images": "one column an image",
    "counts": "vote counts, one column a class",
    "labels": "one label an image",
    "means": "one mean an image",
    "folders": "one folder a class",
}


def _option(text: str, default: str | bool = "") -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    """Everything is optional: an empty field is worked out from the files, or asked for by name."""

    images: str = _option("folder that holds the images (default: the table's folder)")
    layout: str = _option(f"one of {', '.join(LAYOUTS)} (default: from the files)")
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
    repeats: str = _option("all or last: which ratings count where a rater rated an image again")
    skip_missing: bool = _option("go on without the images that are missing or unreadable", False)

    def __post_init__(self) -> None:
        for name, allowed in {"layout": LAYOUTS, "repeats": ("all", "last")}.items():
            if (value := getattr(self, name)) and value not in allowed:
                raise FbpError(f"{flag(name)} {value} is unknown. Choose one of: {', '.join(allowed)}.")

    def allow_only(self, what: str, *names: str) -> None:
        """Refuse the options that `what` has no use for, since they would change nothing."""
        idle = [f.name for f in fields(self) if getattr(self, f.name) and f.name not in (*names, "skip_missing")]
        if idle:
            raise FbpError(f"{', '.join(map(flag, idle))} cannot be used with {what}. Leave that out.")


def flag(name: str) -> str:
    """The command-line spelling of a field."""
    return "--" + name.replace("_", "-")


def items(option: str) -> list[str]:
    """The parts of a comma-separated option. Quotes keep a part that has a comma whole."""
    parts = next(csv.reader([" ".join(option.split())], skipinitialspace=True), [])
    return [part.strip() for part in parts if part.strip()]
