"""Reading back the CSV files that `fbp serve` writes. Their columns are fixed, so nothing is guessed."""

import csv
from collections.abc import Sequence
from pathlib import Path

from fbp_jax.core.errors import FbpError
from fbp_jax.core.sheets import cell


def as_written(name: str) -> str:
    """A name as it reads after being written to a CSV file. A second writing changes it no further."""
    return cell(name).encode(errors="backslashreplace").decode()


def read_own_table(path: Path, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row with its line's number."""
    rows = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            if reader.fieldnames != [*columns]:
                raise FbpError(f"{path} is another kind of table: its first line must be {','.join(columns)}.")
            for row in reader:
                if None in row or None in row.values():
                    raise FbpError(f"{path}, line {reader.line_num} does not have {len(columns)} cells.")
                rows.append((reader.line_num, row))
    except OSError as error:
        raise FbpError(f"{path} cannot be read: {error.strerror}.") from None
    except (UnicodeDecodeError, csv.Error) as error:
        raise FbpError(f"{path} is not a CSV file in UTF-8 ({error}).") from None
    return rows
