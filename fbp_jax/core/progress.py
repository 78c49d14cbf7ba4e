"""Progress with time remaining: a bar on a terminal, a line now and then in a log."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from tqdm import tqdm

log = logging.getLogger("fbp_jax")

_SECONDS_BETWEEN_LINES = 30
_LONG = 5400  # seconds


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


@contextmanager
def working(title: str) -> Iterator[None]:
    """For work that has no equal steps to count: a line as it begins, and one now and then until it ends."""
    began, ended = time.monotonic(), threading.Event()

    def remind() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            log.info("%s, %s so far", title, duration(time.monotonic() - began))

    log.info("%s", title)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


class Progress:
    def __init__(self, title: str, total: int, unit: str, done: int = 0, advice: str = "") -> None:
        """`advice` is given, once, if the measured rate means a wait of hours."""
        self._advice = advice
        self._title, self._total, self._unit, self._done = title, total, unit, done
        shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar = tqdm(desc=title, total=total, initial=done, unit=unit, disable=not shown, leave=False)
        self._first: tuple[float, int] | None = None  # The first advance includes compilation.
        self._last_line = time.monotonic()

    def advance(self, count: int, detail: str = "") -> None:
        self._done += count
        self._bar.set_postfix_str(detail, refresh=False)
        self._bar.update(count)
        now = time.monotonic()
        if self._first is None:
            self._first = (now, self._done)
            return
        left = (now - self._first[0]) / (self._done - self._first[1]) * (self._total - self._done)
        if self._advice and left > _LONG and now - self._first[0] > 10:
            log.warning("%s will take about %s more. %s", self._title, duration(left), self._advice)
            self._advice = ""
        if self._bar.disable and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            place = f"{self._unit} {self._done:,} of {self._total:,}"
            log.info("%s: %s, %s left  %s", self._title, place, duration(left), detail)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()
