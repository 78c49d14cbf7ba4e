"""Which photo each rater sees next, and which they have rated."""

import contextlib
import logging
import os
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fbp_jax.apps.serve.decisions import Decisions
from fbp_jax.apps.serve.vote_file import VoteFile
from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import digest
from fbp_jax.data.own_tables import as_written
from fbp_jax.data.prepare import file_hash
from fbp_jax.data.ratings.cells import fold
from fbp_jax.data.review import MORE_VOTES
from fbp_jax.runs import consensus
from fbp_jax.runs.run import Run

log = logging.getLogger("fbp_jax")

_ASKED_FOR, _NEW = -1, 0  # ranks ahead of `next_vote`, which starts at 1


class Priorities:
    """Where a run would have the next votes go. The lowest rank is first."""

    def __init__(self, run: Run, decisions: Decisions) -> None:
        self.run, self._decisions = run, decisions
        self._files: dict[str, str] = {}  # the run's name for an image, by its path and by its content's hash
        self._ranks: dict[str, int] = {}  # by that name: the best `next_vote` of any trait
        for part in run.traits:
            data, ranks = part.training_dataset, np.ones(len(part.dataset), int).tolist()
            if part.has_consensus:
                ranks = [row["next_vote"] for row in consensus.table(data, part.arrays("consensus"))]
            names = map(as_written, data.files)
            for name, path, content, rank in zip(names, data.paths, part.arrays("hashes")["files"], ranks, strict=True):
                self._files |= {os.path.realpath(path): name, content: name}
                self._ranks[name] = min(rank, self._ranks.get(name, rank))
        if not run.has_consensus:
            log.warning("Only a run of --method panel has next_vote, so this one's images come in a random order.")

    def file_of(self, photo: str) -> str:
        """The run's name for this photo, even if it has moved; "" if the run does not have it."""
        with contextlib.suppress(OSError):
            return self._files.get(os.path.realpath(photo)) or self._files.get(file_hash(photo), "")
        return ""

    def ranks(self) -> Mapping[str, int]:
        """By the run's name for an image."""
        asked = (subject.file for subject, decision in self._decisions.latest.items() if decision == MORE_VOTES)
        return self._ranks | dict.fromkeys(filter(None, asked), _ASKED_FOR)


class Turn(NamedTuple):
    """All that a rater is told. Photos go by their ids."""

    photo: str | None  # None when all are rated
    previous: str | None  # the one that an undo would take back
    done: int
    total: int


class Turns:
    """Safe for many threads. A rater is known by their name, whatever its letter case."""

    def __init__(self, photos: Sequence[str], votes: VoteFile, priorities: Priorities | None) -> None:
        self._votes, self._priorities, self._lock = votes, priorities, threading.Lock()
        # An id comes from the name, so that a page left open over a restart still means the same photo.
        self.paths = {digest(votes.name_of(photo)): photo for photo in photos}
        self._in_run = {key: priorities.file_of(photo) if priorities else "" for key, photo in self.paths.items()}
        self._unreadable: set[str] = set()
        self._spellings: dict[str, str] = {}
        self._rated: dict[str, dict[str, None]] = defaultdict(dict)  # each rater's photos, in the order of their votes
        self._showing: dict[str, str] = {}  # the photo on each rater's screen
        self._counts: Counter[str] = Counter()
        rows = votes.rows()
        for row in rows:
            if (photo := digest(row["image"])) in self.paths:
                self._note(self._spelled(row["rater"]), photo)
        if elsewhere := len(rows) - self._counts.total():
            log.warning("%s has %d votes on photos that are not in this folder. They stay.", votes.path, elsewhere)

    def turn(self, name: str) -> Turn:
        with self._lock:
            rated = self._rated[rater := self._spelled(name)]
            left = [photo for photo in self.paths if photo not in rated and photo not in self._unreadable]
            if left and rater not in self._showing:
                self._showing[rater] = self._choose(left)
            return Turn(self._showing.get(rater), next(reversed(rated), None), len(rated), len(rated) + len(left))

    def vote(self, name: str, photo: str, rating: int) -> None:
        """A rater's first vote on a photo stands until it is undone."""
        with self._lock:
            if photo not in self._rated[rater := self._spelled(name)]:
                self._votes.add(self._name(photo), rater, rating)
                self._note(rater, photo)
                self._showing.pop(rater, None)

    def undo(self, name: str, photo: str) -> None:
        """Take back the vote on this photo, if there is one, and show it again."""
        with self._lock:
            if photo in self._rated[rater := self._spelled(name)]:
                self._votes.remove(self._name(photo), rater)
                del self._rated[rater][photo]
                self._counts[photo] -= 1
                self._showing[rater] = photo

    def set_aside(self, photo: str, reason: FbpError) -> None:
        log.warning("%r is not shown to raters: %s", self.paths[photo], reason)
        with self._lock:
            self._unreadable.add(photo)
            self._showing = {rater: shown for rater, shown in self._showing.items() if shown != photo}

    def _choose(self, photos: Sequence[str]) -> str:
        """By rank; then by the fewest votes, first with those about to be cast, which may never be; then by chance."""
        ranks = self._priorities.ranks() if self._priorities else {}
        counts = self._counts + Counter(self._showing.values())

        def order(photo: str) -> tuple[float, ...]:
            return ranks.get(self._in_run[photo], _NEW), counts[photo], self._counts[photo], random.random()

        return min(photos, key=order)

    def _note(self, rater: str, photo: str) -> None:
        self._rated[rater][photo] = None
        self._counts[photo] += 1

    def _spelled(self, name: str) -> str:
        written = as_written(name)
        return self._spellings.setdefault(fold(written), written)

    def _name(self, photo: str) -> str:
        return self._votes.name_of(self.paths[photo])
