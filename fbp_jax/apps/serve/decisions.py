"""A run's `review.csv`, while the server is running."""

import threading
from pathlib import Path

from fbp_jax.data.review import Review, Subject, read_review, write_review


class Decisions:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        self.latest: Review = {}  # as last read or written
        self.read()

    def read(self) -> Review:
        with self._lock:
            return self._reload()

    def set(self, subject: Subject, decision: str) -> None:
        """An empty decision withdraws the earlier one. The file is read first, since a user may have edited it."""
        with self._lock:
            review = {about: choice for about, choice in {**self._reload(), subject: decision}.items() if choice}
            write_review(self.path, review)
            self.latest = review

    def _reload(self) -> Review:
        self.latest = read_review(self.path) if self.path.exists() else {}
        return self.latest
