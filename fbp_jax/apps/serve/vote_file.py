"""The CSV file of votes. Every change is on the disk by the time its method returns."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from fbp_jax.apps.serve.ballot import Ballot
from fbp_jax.core.errors import FbpError
from fbp_jax.core.sheets import write_rows
from fbp_jax.core.storage import locked, replacing
from fbp_jax.data.own_tables import as_written, read_own_table
from fbp_jax.settings.reading import flag

COLUMNS = ("image", "rater", "rating", "question", "scale", "time")


class VoteFile:
    """One thread at a time may use it."""

    def __init__(self, path: Path, ballot: Ballot) -> None:
        self.path = path
        self._asked = {"question": as_written(ballot.question), "scale": as_written(ballot.scale)}
        if not path.exists() or not path.stat().st_size:
            self._rewrite([])
        for line, row in read_own_table(path, COLUMNS):
            if other := [flag(name, row[name].lstrip("'")) for name, now in self._asked.items() if row[name] != now]:
                raise FbpError(
                    f"{path}, line {line} has a vote for {' '.join(other)}. Give the same, or choose another --votes."
                )

    @classmethod
    @contextmanager
    def opened(cls, path: Path, ballot: Ballot) -> Iterator[Self]:
        """The file, which no other server can then open."""
        if path.exists() and not path.is_file():
            raise FbpError(f"--votes needs a file's name, and {path} is not one.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f".{path.name}.lock"), f"Another fbp serve is collecting votes in {path}."):
            yield cls(path, ballot)

    def name_of(self, photo: str) -> str:
        """A photo's path from the file's folder, which is where `fbp train` looks for it."""
        name = Path(os.path.relpath(photo, self.path.parent)).as_posix()
        # "./" keeps a name such as "-1.jpg" from being escaped as a formula.
        return as_written(name if as_written(name) == name else f"./{name}")

    def rows(self) -> list[dict[str, str]]:
        return [row for _, row in read_own_table(self.path, COLUMNS)]

    def add(self, image: str, rater: str, rating: int) -> None:
        row = {"image": image, "rater": rater, "rating": rating, "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
        line = _encode([row | self._asked]).partition(b"\n")[2]
        with self.path.open("r+b", buffering=0) as file:
            end = file.seek(-1, os.SEEK_END) + 1
            if file.read(1) != b"\n":  # as an editor may leave it
                line = b"\n" + line
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError:  # Half a line, on a full disk, would spoil the next vote too.
                file.truncate(end)
                raise

    def remove(self, image: str, rater: str) -> None:
        self._rewrite(row for row in self.rows() if (row["image"], row["rater"]) != (image, rater))

    def _rewrite(self, rows: Iterable[Mapping[str, object]]) -> None:
        with replacing(self.path) as scratch, scratch.open("wb") as file:
            file.write(_encode(rows))
            file.flush()
            os.fsync(file.fileno())
        if os.name == "posix":  # The new file is safe from a power cut only once its folder is.
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _encode(rows: Iterable[Mapping[str, object]]) -> bytes:
    """The heading and these rows."""
    write_rows(text := io.StringIO(), COLUMNS, rows)
    return text.getvalue().encode()
