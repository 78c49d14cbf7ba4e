"""SCUT-FBP5500 and SCUT-FBP, from their folders as downloaded."""

import dataclasses
import hashlib
import re
from pathlib import Path

import numpy as np

from fbp_jax.core.dataset import Dataset, factorise
from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import cached, digest
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.tables import open_tables, table_votes
from fbp_jax.data.ratings.tally import Votes, tally
from fbp_jax.data.ratings.text import read_text
from fbp_jax.settings.reading import ReadOptions

VOTES_500 = "Ratings of all raters.xlsx"
_VOTES_5500 = "All_Ratings.xlsx"
_MEANS_5500 = (["train_test_files/All_labels.txt"], ["All_labels.txt"], ["labels.txt"], ["train_1.txt", "test_1.txt"])
_GROUPS = {"AF": "Asian women", "AM": "Asian men", "CF": "Caucasian women", "CM": "Caucasian men"}
_FIRST_RELEASE = {"FTY": "AF", "MTY": "AM", "FTW": "CF", "MTW": "CM"}
_NAME = re.compile(r"\b(AF|AM|CF|CM|fty|mty|ftw|mtw)(\d+)\.jpg", re.IGNORECASE)
_FIVE_POINTS = ReadOptions(scale="1..5", repeats="all")
_WORKBOOK_5500 = ReadOptions(sheet="1", image_column="Filename", rating_column="Rating", rater_column="Rater")
_TIES = "The class is the most frequent vote; a tie goes to the lower class."
_CACHE_VERSION = 1


def _faces(text: str) -> list[str]:
    """The images that a text names, as the second release calls them."""
    return [f"{_FIRST_RELEASE.get(group.upper(), group.upper())}{n}.jpg" for group, n in _NAME.findall(text)]


def _mean_lists(folder: Path) -> list[Path]:
    for names in _MEANS_5500:
        paths = [folder / name for name in names]
        if all(path.is_file() for path in paths) and _faces(read_text(paths[0])[:200]):
            return paths
    return []


def is_scut5500(folder: Path) -> bool:
    return (folder / _VOTES_5500).is_file() or bool(_mean_lists(folder))


def read_scut5500(folder: Path, options: ReadOptions) -> Dataset:
    finder = Finder(options.images, folder / "Images")
    if (workbook := folder / _VOTES_5500).is_file():
        votes = _workbook_votes(workbook, finder)
        votes.notes.append(f"Read SCUT-FBP5500's votes from {workbook}. {_TIES}")
    else:
        lists = _mean_lists(folder)
        note = (
            f"Read SCUT-FBP5500's means from {lists[0]}. Without {_VOTES_5500} the class is the rounded "
            "mean, not the most frequent vote, so accuracy cannot be compared with published figures."
        )
        votes = dataclasses.replace(_read(lists, finder, ReadOptions(layout="means")), notes=[note])

    names, codes = factorise(votes.image)
    if strangers := [name for name in names if not _faces(name)]:
        raise FbpError(
            f"{folder} looks like SCUT-FBP5500, but {strangers[0]!r} is not one of its images. To read "
            "ratings of your own, give the table's path in place of the folder's."
        )
    on_disk = np.array([_name_on_disk(_faces(name)[0], finder) for name in names], object)
    dataset = tally(dataclasses.replace(votes, image=on_disk[codes]), finder, _FIVE_POINTS, "scut5500", "lower")
    faces = [_faces(file)[0] for file in dataset.files]
    groups = np.array([_GROUPS[face[:2]] for face in faces])
    return dataclasses.replace(dataset, groups=groups, official=_official_splits(folder, faces)).take(np.argsort(faces))


def _name_on_disk(face: str, finder: Finder) -> str:
    """The image's present name, or the first release's if only that is there."""
    old = next(first.lower() for first, new in _FIRST_RELEASE.items() if new == face[:2]) + face[2:]
    return old if not finder.matches(face) and finder.matches(old) else face


def _read(paths: list[Path], finder: Finder, options: ReadOptions) -> Votes:
    return table_votes(open_tables(paths, finder, options), finder, options)


def _official_splits(folder: Path, faces: list[str]) -> dict[str, np.ndarray]:
    official = {}
    for path in (*folder.glob("test_[1-5].txt"), *folder.glob("train_test_files/**/test*.txt")):
        if match := re.fullmatch(r"test(?:_([1-5]))?", path.stem):
            official[f"fold{match[1]}" if match[1] else "official_60_40"] = np.isin(faces, _faces(read_text(path)))
    return dict(sorted(official.items()))


def _workbook_votes(workbook: Path, finder: Finder) -> Votes:
    """The 330,000 rows take seconds to parse, so they are cached by the file's content."""

    def build(out: Path) -> None:
        votes = _read([workbook], finder, _WORKBOOK_5500)
        assert votes.rater is not None
        (images, image), (raters, rater) = factorise(votes.image), factorise(votes.rater)
        np.savez(out / "votes.npz", images=[*images], image=image, raters=[*raters], rater=rater, value=votes.value)

    key = digest(_CACHE_VERSION, hashlib.sha256(workbook.read_bytes()).hexdigest())
    with np.load(cached("workbooks", key, build) / "votes.npz") as stored:
        image, rater = (stored[f"{name}s"].astype(object)[stored[name]] for name in ("image", "rater"))
        return Votes("votes", image, stored["value"], np.arange(len(image)), rater)


def _workbook_500(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / "Rating_Collection" / VOTES_500, folder / VOTES_500)), None)


def is_scut500(folder: Path) -> bool:
    return _workbook_500(folder) is not None


def read_scut500(folder: Path, options: ReadOptions) -> Dataset:
    workbook = _workbook_500(folder)
    assert workbook is not None
    finder = Finder(options.images, folder / "Data_Collection")
    votes = _read([workbook], finder, ReadOptions(image_column="#image", rating_column="Rating"))
    notes = [f"Read SCUT-FBP's votes from {workbook}. {_TIES}"]
    votes = dataclasses.replace(votes, image="SCUT-FBP-" + votes.image + ".jpg", notes=notes)
    return tally(votes, finder, _FIVE_POINTS, "scut500", "lower")
