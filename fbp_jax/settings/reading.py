"""What a user can say about how to read their files, and how they are asked for it. Each field is a flag."""

import csv
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from fbp_jax.core.errors import FbpError, listing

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

    images: str = _option("folder that holds the images, at any depth (default: the table's folder)")
    layout: str = _option(f"one of {', '.join(LAYOUTS)} (default: from the files)")
    sheet: str = _option("the workbook's sheets to read, comma-separated, or all")
    where: str = _option("keep the rows with COLUMN=VALUE, or with COLUMN!=VALUE; repeatable")
    image_column: str = _option("column that names the images; FOLDER,NAME joins two")
    rating_column: str = _option("column of ratings, or the trait to pick; several columns with commas")
    traits: str = _option("all, or the traits to learn in one run, comma-separated")
    rater_column: str = _option("column that names the raters")
    subject_column: str = _option("column that names the person shown, kept to one side of a split")
    group_column: str = _option("columns of groups, comma-separated; `folder` is each image's folder")
    split_column: str = _option("column that says train, val or test")
    ignore_columns: str = _option("columns to leave out, comma-separated")
    order: str = _option("ratings in words, lowest first, comma-separated")
    scale: str = _option("lowest and highest rating, such as 1..7 (default: from the ratings)")
    missing: str = _option("codes that mean no rating, comma-separated, such as 0,9")
    repeats: str = _option("all or last: which ratings count where a rater rated an image again")
    skip_missing: bool = _option("go on without the images that are missing, unnamed or unreadable", False)
    more_tables: str = ""  # the paths given after the first, comma-separated; it has no flag of its own

    def __post_init__(self) -> None:
        for name, allowed in {"layout": LAYOUTS, "repeats": ("all", "last")}.items():
            if (value := getattr(self, name)) and value not in allowed:
                raise FbpError(f"{flag(name)} {value} is unknown. Choose one of: {', '.join(allowed)}.")

    def allow_only(self, what: str, *names: str) -> None:
        """Refuse the options that `what` has no use for, since they would change nothing."""
        idle = [f.name for f in fields(self) if getattr(self, f.name) and f.name not in (*names, "skip_missing")]
        if idle:
            raise FbpError(f"{', '.join(map(flag, idle))} cannot be used with {what}. Leave that out.")


class SeveralTraitsError(FbpError):
    """The table holds more than one trait. `traits` has the options that read each."""

    def __init__(self, message: str, traits: Mapping[str, ReadOptions]) -> None:
        super().__init__(message)
        self.traits = traits


def flag(name: str, value: str = "") -> str:
    """A field as it is typed on the command line, with its value if there is one."""
    return "--" + name.replace("_", "-") + (f" {shlex.quote(value)}" if value else "")


def question(text: str, readings: Mapping[str, str]) -> str:
    """A message that shows each reading beside the option that chooses it."""
    return f"{text} Choose:\n" + listing((f"{option}   {reading}" for option, reading in readings.items()), 200)


def items(option: str) -> list[str]:
    """The parts of a comma-separated option. Quotes keep a part that has a comma whole."""
    parts = next(csv.reader([" ".join(option.splitlines())], skipinitialspace=True), [])
    return [part.strip() for part in parts if part.strip()]


def joined(parts: Iterable[str]) -> str:
    """The option whose `items` are these."""
    return ",".join('"' + part.replace('"', '""') + '"' if "," in part or '"' in part else part for part in parts)
