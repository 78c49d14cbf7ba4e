"""Known votes, written in random layouts under random headings and among distracting columns, come back unchanged."""

import csv
from collections import Counter

import numpy as np
import pytest

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.read import read_dataset
from fbp_jax.settings.reading import ReadOptions

IMAGES = 60
NAMES = {"files": "face_{}.jpg", "stems": "face_{}", "numbers": "{}"}


class Study:
    """A panel's votes on some of the images, and the makings of a table about them."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        images, raters, self.top = rng.integers(12, 50), rng.integers(3, 10), rng.choice([5, 7, 9, 100])
        self.ids = (rng.permutation(IMAGES)[:images] + 1).tolist()
        self.images = list(map(NAMES[rng.choice([*NAMES])].format, self.ids))
        prefix = rng.choice(["rater", "R", self.word()])
        self.raters = [f"{prefix}{j + 1}" for j in range(raters)] if rng.random() < 0.5 else self.words(raters)
        self.votes = self.panel()
        self.votes[(rng.random(self.votes.shape) < rng.choice([0, 0.15])) & (np.arange(raters) > 1)] = np.nan

    def panel(self):
        shape = (len(self.ids), len(self.raters))
        opinion = (
            self.rng.normal(0, 1, (shape[0], 1)) + self.rng.normal(0, 0.3, shape[1]) + self.rng.normal(0, 0.7, shape)
        )
        return np.clip(np.rint((self.top + 1) / 2 + opinion * self.top / 5), 1, self.top)

    def word(self):
        return "".join(self.rng.choice([*"bdgklmprtz"]) + self.rng.choice([*"aeiouäé"]) for _ in range(4)).title()

    def words(self, count):
        return [self.word() for _ in range(count)]

    def heading(self, *usual):
        return self.rng.choice(usual) if self.rng.random() < 0.5 else self.word()

    def with_some(self, columns, distractions):
        """Rows of the `columns` and of a few `distractions`, which map their usual headings to their cells."""
        columns = list(columns)
        for usual in self.rng.permutation([*distractions])[: self.rng.integers(4)]:
            place = self.rng.choice([0, 1, len(columns)])
            columns.insert(place, (self.heading(usual), distractions[usual]))
        return [[heading for heading, _ in columns], *zip(*(cells for _, cells in columns), strict=True)]

    def about_images(self):
        count = len(self.ids)
        codes = {"pose": (1, 4), "glasses": (0, 2), "age": (18, 70)}
        facts = {name: self.rng.integers(*limits, count) for name, limits in codes.items()}
        return facts | {"row": np.arange(count) + 1, "site": self.rng.choice(self.words(3), count)}

    def long(self):
        image, rater = np.nonzero(np.isfinite(self.votes))
        if self.rng.random() < 0.5:  # a log: rater by rater, each in an order of their own
            order = np.lexsort((self.rng.random(len(image)), rater))
            image, rater = image[order], rater[order]
        columns = [
            (self.heading("image", "stimulus"), np.take(self.images, image)),
            (self.heading("rater", "participant"), np.take(self.raters, rater)),
            (self.heading("rating", "response"), self.votes[image, rater]),
        ]
        distractions = {name: cells[image] for name, cells in self.about_images().items()} | {
            "row": np.arange(len(image)) + 1,
            "trial": [np.sum(rater[: row + 1] == rater[row]) for row in range(len(rater))],
            "rt": self.rng.integers(300, 4000, len(image)),
            "rater_age": self.rng.integers(18, 70, len(self.raters))[rater],
            "familiar": self.rng.integers(0, 2, len(image)),
            "mean": np.nanmean(self.votes, 1).round(2)[image],
        }
        return self.with_some([columns[c] for c in self.rng.permutation(3)], distractions)

    def summaries(self):
        return {"mean": np.nanmean(self.votes, 1).round(2), "sd": np.nanstd(self.votes, 1, ddof=1).round(2)}

    def wide(self):
        columns = [(self.heading("image", "photo"), self.images), *zip(self.raters, self.votes.T, strict=True)]
        return self.with_some(columns, self.about_images() | self.summaries() | {"sum": np.nansum(self.votes, 1)})

    def survey(self):
        frame = self.rng.choice(["{}", self.word() + "? [{}]", "{}_" + self.word()])
        frame = "{}" if self.images[0].isdecimal() or frame[0] + self.images[0][-1] == "{g" else frame
        columns = [
            (self.heading("participant"), self.raters),
            *zip(map(frame.format, self.images), self.votes, strict=True),
        ]
        count = len(self.raters)
        distractions = {"age": self.rng.integers(18, 70, count), "sex": self.rng.integers(1, 3, count)}
        rows = self.with_some(columns, distractions | {"duration": self.rng.integers(200, 900, count)})
        for usual, cells in list(self.summaries().items())[: self.rng.integers(3)]:
            row = dict(zip(map(frame.format, self.images), cells, strict=True)) | {columns[0][0]: self.heading(usual)}
            rows.append([row.get(heading, "") for heading in rows[0]])
        return rows

    def counts(self):
        prefix = self.rng.choice(["", "n", self.word() + "_"])
        points = [(f"{prefix}{point}", (self.votes == point).sum(1)) for point in range(1, self.top + 1)]
        distractions = self.about_images() | self.summaries() | {"total": np.isfinite(self.votes).sum(1)}
        return (
            self.with_some([(self.heading("image"), self.images), *points], distractions)
            if self.top < 10
            else self.wide()
        )

    def two_traits(self):
        """A table that has no single right reading."""
        rows = [[self.heading("image"), self.heading("rater"), self.heading("task"), self.heading("rating")]]
        for trait, votes in zip(self.words(2), (self.votes, self.panel()), strict=True):
            rows += [[self.images[i], self.raters[j], trait, vote] for (i, j), vote in np.ndenumerate(votes)]
        return rows

    def write(self, layout, path):
        cells = (
            [cell if isinstance(cell, str) else f"{cell:g}".replace("nan", "") for cell in row] for row in layout(self)
        )
        with path.open("w", newline="", encoding=self.rng.choice(["utf-8", "cp1252", "utf-16"])) as file:
            csv.writer(file, delimiter=self.rng.choice([*",;\t"])).writerows(cells)
        return path

    def cast(self):
        return Counter((self.ids[i], vote) for (i, _), vote in np.ndenumerate(self.votes) if np.isfinite(vote))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(1, IMAGES + 1):
        (folder / f"face_{number}.jpg").touch()
    return folder


@pytest.mark.parametrize(
    ("layout", "least_read"),
    [(Study.long, 40), (Study.wide, 20), (Study.survey, 45), (Study.counts, 35), (Study.two_traits, 0)],
)
def test_votes_come_back_as_they_were_written_or_not_at_all(tmp_path, photos, layout, least_read):
    read = 0
    for seed in range(60):
        study = Study(seed)
        try:
            dataset = read_dataset(study.write(layout, tmp_path / f"{seed}.csv"), ReadOptions(images=str(photos)))
        except FbpError as error:
            assert "--" in str(error)
            continue
        ids = [int(path.rpartition("_")[2].removesuffix(".jpg")) for path in dataset.paths]
        found = Counter(zip(np.take(ids, dataset.ratings.image).tolist(), dataset.ratings.value, strict=True))
        assert found == study.cast(), (seed, dataset.notes)
        read += 1
    assert read >= least_read
