"""From a text file to rows of cells, whichever separator it uses."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import IMAGE_SUFFIX, has_image_suffix, is_number

_SEPARATORS = "\t;|, "  # the first wins a tie
# A sample of one byte, and no limit on its oddness: the first encoding that fits wins, however unusual the names.
_DECODING: dict = {"cp_isolation": ["utf_8", "utf_16", "cp1252"], "steps": 1, "chunk_size": 1, "threshold": 1000}
_LISTED = re.compile(rf'"?(.*?{IMAGE_SUFFIX})"?\s+(.*)', re.IGNORECASE)
_UNSPLIT = re.compile(rf"[\t;|,]|{IMAGE_SUFFIX} ", re.IGNORECASE)


def read_text(path: Path) -> str:
    text = charset_normalizer.from_path(path, **_DECODING).best()
    if text is None or str(text).count("\0", 0, 1000) > min(3, len(str(text)) / 10):
        raise FbpError(f"{path} is a binary file, not text in UTF-8, UTF-16 or Windows-1252. Export it as CSV.")
    return str(text)


def text_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its line."""
    lines = io.TextIOWrapper(io.BytesIO(read_text(path).encode()), "utf-8")  # A StringIO takes 4 bytes a letter.
    sample = re.sub(r'"[^"]*"', "quoted", lines.read(1_000_000)).split("\n")[:100]
    separator = max(_SEPARATORS, key=lambda candidate: sum(_fit(line, candidate) for line in sample))
    lines.seek(0)
    if separator == " ":
        yield from enumerate(map(_split_listed, lines), 1)
        return
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise FbpError(f"{path}, line {line}: {error}. Look there for a stray quotation mark.") from None


def _split_listed(line: str) -> list[str]:
    """A `<path> <label>` line, where either part may hold spaces."""
    if not (match := _LISTED.fullmatch(line.strip())) or has_image_suffix(match[2]):
        return [cell.strip('"') for cell in line.split()]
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
