"""From the names in a table to image files. No image is opened."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.ratings.cells import IMAGE_SUFFIX, fold, has_image_suffix, number, some

FILE_IN_TEXT = re.compile(rf"(?<![^\s\[\]()\"'<>=,;])[^\s\[\]()\"'<>=,;]+{IMAGE_SUFFIX}(?![a-z0-9])", re.IGNORECASE)
_USUAL_FOLDERS = ("images", "image", "img", "imgs", "photos", "pictures", "faces", "stimuli")
ADDED_PREFIX = re.compile(r"^X(?=\d)|^[0-9a-f]{8}-")  # by R to a number, and by Label Studio to an upload


def images_under(folder: str | Path, depth: float = np.inf) -> list[str]:
    """The image files in a folder and down to `depth` folders below it, without hidden ones."""
    found, seen = [], set()
    for parent, inner, files in os.walk(folder, followlinks=True):
        deeper = parent.count(os.sep) - str(folder).count(os.sep) < depth and os.path.realpath(parent) not in seen
        inner[:] = [name for name in inner if deeper and not name.startswith((".", "__"))]
        seen.add(os.path.realpath(parent))
        found += [os.path.join(parent, name) for name in files if has_image_suffix(name) and name[0] != "."]
    return sorted(found)


def path_in(cell: str) -> str:
    """The path that a cell holds: as it stands, or inside a URL or an HTML tag."""
    cell = cell.replace("\\", "/")
    if re.search(r"://|[?<\[]", cell) and not os.path.exists(cell):
        files = FILE_IN_TEXT.findall(cell) if "=" in cell or not has_image_suffix(cell) else [cell]
        return unquote(files[0]) if len(files) == 1 else cell
    return cell


def is_file_name(cell: str) -> bool:
    return has_image_suffix(path_in(cell))


def stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def _words(name: str) -> str:
    """A file name's words, each between spaces. Spreadsheets turn 001 into 1 or 1.0, so numbers lose their zeros."""
    found = re.findall(r"[^\W_]+", re.sub(r"^(\d+)[.,]0+$", r"\1", fold(stem(os.path.basename(name)))))
    return "".join(f" {word.lstrip('0') or '0' if word.isdecimal() else word} " for word in found)


class Index:
    """Image files, by the words in their names."""

    def __init__(self, paths: list[str]) -> None:
        self.words, self._by_word = {path: _words(path) for path in paths}, defaultdict(list)
        for path, words in self.words.items():
            for word in set(words.split()):
                self._by_word[word].append(path)

    def find(self, name: str, *, inside: bool = True) -> list[str]:
        """The files of this name; or, for an id without an extension, those that have it `inside` as whole words."""
        wanted, folded = _words(name), fold(name).replace(".jpeg", ".jpg")
        holding = min((self._by_word.get(word, []) for word in wanted.split()), key=len, default=[])
        names = {path: os.path.basename(path) for path in holding if wanted in self.words[path]}
        found = [path for path, own in names.items() if name in (own, stem(own))]
        spellings = {path: (fold(own).replace(".jpeg", ".jpg"), fold(stem(own))) for path, own in names.items()}
        found = found or [path for path in names if folded in spellings[path]]
        if found or has_image_suffix(name):
            return found
        if (found := [path for path in names if self.words[path] == wanted]) or not inside:
            return found
        if len(names) == len(self.words) > 2:  # A word of every file is no id, unless it comes again: 3 in 003_03.jpg.
            return [path for path in names if self.words[path].count(wanted) > 1]
        return [path for path, own in names.items() if folded in fold(own)] or [*names]


class Finder:
    """Finds images under the folder that --images names, or else in `default` and the two levels below it."""

    nothing_found = "No image was found"
    advice = "Give --images a folder with only the rated images, write their paths, or pass --skip-missing."

    def __init__(self, option: str, default: Path) -> None:
        self.root = os.path.abspath(os.path.expanduser(option or default))
        if option and not os.path.isdir(self.root):
            raise FbpError(f"--images {option} is not a folder.")
        self._depth = np.inf if option else 2
        self._usual = [str(path) for path in Path(self.root).glob("*") if path.name.lower() in _USUAL_FOLDERS]
        self._index = cache(lambda depth, *folders: Index([p for f in folders for p in images_under(f, depth)]))
        self.matches = cache(self._matches)

    def _matches(self, cell: str) -> list[str]:
        """The files that a cell may mean. Leading folders that are not here are taken to be another computer's."""
        *folders, name = path_in(cell).split("/")
        if np.isnan(number(cell)) or "\0" in cell:
            return []
        for start in range(min(len(folders), 30)):
            index = self._index(0, os.path.normpath(os.path.join(self.root, "/".join(folders[start:]) + "/")))
            if index.words:
                return index.find(name)
        places = [(0, self.root), (0, *self._usual), (self._depth, self.root)]
        is_date = folders and name.isdecimal()
        for spelling, place in itertools.product(() if is_date else (name, ADDED_PREFIX.sub("", name)), places):
            if found := self._index(*place).find(spelling, inside=place is places[-1]):
                return [path for path in found if _in_its_folder(cell, path)] or found
        return []

    def none_found(self, names: Iterable[str]) -> str:
        there = some([os.path.relpath(path, self.root) for path in self._index(self._depth, self.root).words], 4)
        return f"The table has {some(names, 4)}; {self.root} has {there or 'none'}. Give their folder with --images"

    def paths(self, names: Iterable[str], notes: list[str], *, skip_unclear: bool) -> list[str]:
        """A path for each name: its file's, or where that should be. It is "" for a skipped name."""
        found, claims = {name: self.matches(name) for name in names}, defaultdict(list)
        unclear = {name: f"{name!r} could be any of {some(files)}" for name, files in found.items() if len(files) > 1}
        for name, files in found.items():
            claims[files[0] if len(files) == 1 else ""].append(name)
        for path, rivals in claims.items():
            if path and len(rivals) > 1 and _are_different_images(rivals):
                unclear |= {name: f"{some(rivals)} all fit {path}" for name in rivals if not _in_its_folder(name, path)}
        # Where most names are whole file names, `1` does not mean `figure_1.png`.
        partial = {n: files[0] for n, files in found.items() if files and _id(n) != _id(files[0])}
        if len(partial) < len(claims) / 3:
            unclear = {name: f"{name!r} is only a part of {path!r}" for name, path in partial.items()} | unclear
        text = f"{len(unclear):,} names do not fit one file each:\n{listing(unclear.values())}"
        if unclear and (not skip_unclear or len(unclear) == len(found)):
            raise FbpError(f"{text}\n{self.advice}")
        notes.extend([f"Left out, since {text}"] if unclear else [])
        parts = {name: path_in(name).rpartition("/") for name in found}
        homes = {parts[name][0]: os.path.dirname(files[0]) for name, files in found.items() if files}
        usual = (os.path.join(self.root, homes.get(head, head), last) for head, _, last in parts.values())
        return ["" if name in unclear else (*found[name], path)[0] for name, path in zip(found, usual, strict=True)]


def _id(cell: str) -> str:
    return _words(ADDED_PREFIX.sub("", os.path.basename(path_in(cell))))


def _in_its_folder(cell: str, path: str) -> bool:
    return fold(path_in(cell)).split("/")[-2:-1] == fold(path).split(os.sep)[-2:-1]


def _are_different_images(cells: list[str]) -> bool:
    """Whether names that fit one file are different ids, or lie in folders side by side, as a/1.jpg and b/1.jpg."""
    folders = {fold(os.path.dirname(path_in(cell))) for cell in cells} - {""}
    return len(set(map(_id, cells))) > 1 or len(set(map(os.path.dirname, folders))) < len(folders)
