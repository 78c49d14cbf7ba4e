"""From the names in a table to image files. Each folder is listed once, and no image is opened."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers.cells import fold, has_image_suffix, some

_USUAL_FOLDERS = ("images", "image", "img", "imgs", "photos", "pictures", "faces", "stimuli")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


def image_folder(option: str, default: Path) -> Path:
    """The folder that --images names, or `default`."""
    if not option:
        return default
    folder = Path(os.path.abspath(os.path.expanduser(option)))
    if not folder.is_dir():
        raise FbpError(f"--images {option} is not a folder.")
    return folder


def is_image_file(name: str) -> bool:
    return has_image_suffix(name) and not name.startswith(".")


class _Listing:
    """A folder's entries, by exact name and by the looser ways in which people write one."""

    def __init__(self, folder: str) -> None:
        self.names = set(os.listdir(folder)) if os.path.isdir(folder) and os.access(folder, os.R_OK) else set()

    @cached_property
    def loose(self) -> dict[tuple[str, str], list[str]]:
        keys = defaultdict(list)
        for name in sorted(self.names):
            folded = fold(name)
            keys["name", folded].append(name)
            if is_image_file(name):
                stem = folded.rpartition(".")[0]
                keys["stem", stem].append(name)
                if stem.isdecimal():
                    keys["number", stem.lstrip("0") or "0"].append(name)
        return keys

    def named(self, name: str) -> list[str]:
        return [name] if name in self.names else self.loose.get(("name", fold(name)), [])

    def images(self, name: str) -> list[str]:
        if has_image_suffix(name):
            return self.named(name)
        if found := self.loose.get(("stem", fold(name))):
            return [image for image in found if image.rpartition(".")[0] == name] or found
        # A spreadsheet turns 001 into 1 or 1.0.
        number = _WHOLE_NUMBER.fullmatch(name)
        return self.loose.get(("number", number[1]), []) if number else []


class Finder:
    """Finds images under `root`, or in a folder in it with a usual name such as `images`."""

    def __init__(self, root: Path) -> None:
        self._folders: dict[str, tuple[str, _Listing]] = {}
        self.root, listing = self._folder(str(root))
        usual = [os.path.join(self.root, found) for name in _USUAL_FOLDERS for found in listing.named(name)]
        self._roots = [self.root, *filter(os.path.isdir, usual)]

    def _folder(self, path: str) -> tuple[str, _Listing]:
        """A folder, spelled as it is on disk, and what it holds."""
        if path not in self._folders:
            actual = os.path.normpath(path)
            parent, name = os.path.split(actual)
            if name and len(actual) < 1000 and not os.path.isdir(actual):
                parent, listing = self._folder(parent)
                actual = os.path.join(parent, *(listing.named(name) or [name])[:1])
            self._folders[path] = actual, _Listing(actual)
        return self._folders[path]

    def _match(self, root: str, name: str) -> tuple[str, list[str]]:
        """The folder that a name points into, and the files there that it may mean."""
        parent, slash, last = name.rpartition("/")
        folder, listing = self._folder(os.path.join(root, parent + slash) if slash else root)
        return folder, listing.images(last)

    def find(self, name: str) -> str:
        """A file that this text may mean, or "". Good for telling which cells name images."""
        name = name.replace("\\", "/")
        last = name.rpartition("/")[2]
        # The end of a path may name an image, but the end of a date or of N/A does not.
        spellings = [name, last] if last != name and len(last) > 1 and not last.isdecimal() else [name]
        for root in self._roots:
            for spelling in spellings:
                folder, found = self._match(root, spelling)
                if found:
                    return os.path.join(folder, found[0])
        return ""

    def paths(self, names: list[str], notes: list[str], *, must_find: bool = True) -> list[str]:
        """An absolute path for each name. For an image that is not there, it is where the image should be."""
        names = [name.replace("\\", "/") for name in names]
        for dropped, shorter in _without_leading_folders(names):
            roots = [root for root in self._roots if any(self._match(root, name)[1] for name in shorter)]
            if len(roots) > 1 and roots[0] != self.root:
                raise FbpError(f"Both {roots[0]} and {roots[1]} hold these images. Choose with --images.")
            if roots:
                if dropped or roots[0] != self.root:
                    without = f", without the leading {dropped!r} of their names" if dropped else ""
                    notes.append(f"The images were found in {roots[0]}{without}.")
                return [self._path(roots[0], name) for name in shorter]
        if must_find:
            raise FbpError(
                f"None of the {len(names):,} images ({some(names, 3)}) is in {self.root}. Give their folder "
                "with --images DIR; if these are not their names, name the right column with --image-column."
            )
        return [self._path(self.root, name) for name in names]

    def _path(self, root: str, name: str) -> str:
        folder, found = self._match(root, name)
        if len(found) > 1:
            raise FbpError(
                f"{name!r} could be any of {some(found)} in {folder}. Write the full file name in the table, "
                "or give --images a folder that holds only one of them."
            )
        return os.path.join(folder, found[0] if found else name.rpartition("/")[2])


def _without_leading_folders(names: list[str]) -> Iterator[tuple[str, list[str]]]:
    """The names, then less and less of the start that all share: paths often come from another computer."""
    yield "", names
    shared = os.path.commonprefix(names)  # noqa: RUF071 - it is cut at slashes below
    for slash in re.finditer("/", shared):
        yield shared[: slash.end()], [name[slash.end() :] for name in names]
