"""From a text file to rows of cells, whichever separator it uses."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers.cells import IMAGE_SUFFIX, has_image_suffix, is_number

_SEPARATORS = "\t;|, "  # the first wins a tie
_LISTED = re.compile(rf'"?(.*?{IMAGE_SUFFIX})"?\s+(.*)', re.IGNORECASE)
_UNSPLIT = re.compile(rf"[\t;|,]|{IMAGE_SUFFIX} ", re.IGNORECASE)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FbpError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from None


def text_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its line."""
    text = read_text(path)
    sample = re.sub(r'"[^"]*"', "quoted", text[:1_000_000]).split("\n")[:100]
    separator = max(_SEPARATORS, key=lambda candidate: sum(_fit(line, candidate) for line in sample))
    if separator == " ":
        yield from enumerate(map(_split_listed, text.split("\n")), 1)
        return
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise FbpError(f"{path}, line {line}: {error}. Look there for a stray quotation mark.") from None


def _split_listed(line: str) -> list[str]:
    """A `<path> <label>` line, where either part may hold spaces."""
    if not (match := _LISTED.fullmatch(line.strip())) or has_image_suffix(match[2]):
        return line.split()
    rest = match[2].split()
    return [match[1], *rest] if any(map(is_number, rest)) and "-" not in rest else [match[1], match[2]]


def _fit(line: str, separator: str) -> int:
    """How many cells come out whole: free of other separators, unless as a decimal comma."""
    cells = _split_listed(line) if separator == " " else [cell.strip() for cell in line.split(separator)]
    whole = sum(is_number(cell) or not _UNSPLIT.search(cell) for cell in cells)
    if len(cells) < 2:
        return 0
    if separator == " ":  # Any sentence splits at spaces, so only what looks like an entry counts.
        return 2 * (whole == len(cells) and (is_number(cells[-1]) or bool(_LISTED.match(line))))
    return whole
