"""From the names in a table to the names in a file of features. No image need exist."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from fbp_jax.data.ratings.cells import has_image_suffix, number, some
from fbp_jax.data.ratings.finder import ADDED_PREFIX, Finder, Index, path_in, stem


class ListedFinder(Finder):
    """Takes the `listed` paths for the only files that there are, and spells names as freely as `Finder` does."""

    nothing_found = "No image of the table has features"
    advice = "Write the names with their folders, or give the rated images' folder with --images."

    def __init__(self, listed: Sequence[str], option: str, default: Path) -> None:
        self.root, self.matches = os.path.abspath(os.path.expanduser(option or default)), cache(self._matches)
        inside = [path for path in listed if option and os.path.basename(self.root) in path.split("/")[:-1]]
        self._listed = dict.fromkeys(inside or listed)
        self._names, self._folders = Index([*self._listed]), {*map(_folder, self._listed)}
        self._by_ending = defaultdict(list)
        for path in self._listed:
            for ending in _endings(path):
                self._by_ending[ending].append(path)

    def _matches(self, cell: str) -> list[str]:
        """The paths that share the longest ending with the cell's, or else those whose last part it may mean."""
        if np.isnan(number(cell)) or "\0" in cell:
            return []
        path = os.path.normpath(path_in(cell))
        for ending in (os.path.join(self.root, path), *_endings(path)):
            if found := [ending] if ending in self._listed else self._by_ending.get(ending, []):
                break
        else:
            found = self._spelled(os.path.basename(path))
        folder = _folder(path)  # If the list knows this folder, an image in another is another image.
        return [each for each in found if not folder or folder not in self._folders or _folder(each) in (folder, "")]

    def _spelled(self, name: str) -> list[str]:
        for spelling in (name, ADDED_PREFIX.sub("", name)):
            bare = (path for path in self._names.find(stem(spelling), inside=False) if not has_image_suffix(path))
            if found := self._names.find(spelling) or [*bare]:
                return found
        return []

    def none_found(self, names: Iterable[str]) -> str:
        return f"The table has {some(names, 4)}; the features are for {some(self._listed, 4)}. Give the same names"


def _endings(path: str) -> list[str]:
    """For a/b/c, those are a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _folder(path: str) -> str:
    return os.path.basename(os.path.dirname(path))
