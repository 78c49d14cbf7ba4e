import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import labelled

from fbp_jax import FbpError
from fbp_jax.core.dataset import Ratings
from fbp_jax.data.ratings.tally import count_votes
from fbp_jax.data.splits import FINAL, check_split, equal_pairs, make_splits, units
from fbp_jax.data.thinning import thin_votes
from fbp_jax.settings.resolve import resolve


def split(data, unit=None, config="scut5500", **settings):
    config = resolve(config, overrides={f"data.{key}": value for key, value in settings.items()})
    unit = np.arange(len(data)) if unit is None else unit
    splits = make_splits(data, unit, config)
    check_split(data, unit, splits[FINAL])
    return splits


def test_the_papers_split_takes_a_fifth_of_each_class_rounded_down():
    data = labelled(np.repeat(range(5), [76, 821, 3278, 1226, 99]))
    test = split(data)[FINAL].test
    assert_array_equal(np.bincount(data.labels[test]), [15, 164, 655, 245, 19])


@pytest.mark.parametrize("seed", range(4))
def test_copies_and_subjects_stay_on_one_side(seed):
    rng = np.random.default_rng(seed)
    hashes = rng.integers(900, size=400).astype(str)
    subjects = np.where(rng.random(400) < 0.5, rng.integers(90, size=400).astype(str), "")
    splits = split(labelled(rng.integers(5, size=400)), units(400, equal_pairs(hashes), subjects=subjects), "own")
    assert_array_equal(np.sort(np.concatenate([s.test for s in splits.values()])), range(400))
    for one in splits.values():
        parts = [one.train, one.val, one.test]
        assert sum(map(len, parts)) == 400
        for column in (hashes, subjects):
            sides = [set(column[rows]) - {""} for rows in parts]
            assert sum(map(len, sides)) == len(set.union(*sides))


def test_units_do_not_depend_on_what_the_hashes_are():
    assert_array_equal(units(4, equal_pairs(np.array([*"cabc"]))), [0, 1, 2, 0])
    assert_array_equal(units(4, np.array([[3, 0]]), subjects=np.array(["", "p", "p", ""])), [0, 1, 1, 0])


def test_shares_cannot_be_thinned():
    with pytest.raises(FbpError, match="needs single votes"):
        thin_votes(labelled([0], votes=np.array([[0.5, 0.5, 0, 0, 0]])), 1, seed=0)


@pytest.mark.parametrize("values", [(1.0, 2.0, 2.0, 5.0), (1.2, 2.5, 3.1, 4.9)], ids=["points", "slider"])
def test_thinned_votes_keep_their_raters(values):
    cast = Ratings(np.repeat(range(50), 4), np.tile([*"abcd"], 50), np.tile(values, 50))
    votes = count_votes(cast.image, cast.value, np.ones(200), labelled([0]).scale)
    thinned = thin_votes(labelled([1] * 50, votes=votes, scores=np.full(50, np.mean(values)), ratings=cast), 2, seed=0)
    kept = thinned.ratings
    assert_array_equal(kept.image, np.repeat(range(50), 2))
    assert set(zip(kept.rater, kept.value, strict=True)) == set(zip("abcd", values, strict=True))
    assert thinned.scores == pytest.approx(kept.value.reshape(50, 2).mean(1))
    assert thinned.votes.sum(1) == pytest.approx(2)


def test_which_split_applies():
    rows = np.arange(100)
    official = {"fold2": rows < 20, "official_60_40": rows < 40}
    given = labelled(rows % 5, official=official, split=np.repeat(["train", "val", "test"], [85, 5, 10]))
    assert len(split(given, test_share=0, fold=2)[FINAL].train) == 100
    assert [len(part) for part in vars(split(given, fold=2)[FINAL]).values()] == [85, 5, 10]
    plain = labelled(rows % 5, official=official)
    assert_array_equal(split(plain, fold=2, split="official_60_40")[FINAL].test, range(20))
    assert_array_equal(split(plain, split="official_60_40")[FINAL].test, range(40))


def test_an_official_partition_keeps_its_validation_rows():
    rows = np.arange(100)
    data = labelled(rows % 2, official={"official": rows >= 90, "official_val": (rows >= 80) & (rows < 90)})
    assert_array_equal(np.concatenate([*vars(split(data, split="official", val_share=0.3)[FINAL]).values()]), rows)


def test_a_chosen_test_share_is_not_cross_validated_even_if_it_is_the_default():
    data = labelled(np.arange(100) % 5)
    assert len(split(data, config="own")) == 6
    assert [len(each.test) for each in split(data, config="own", test_share=0.2).values()] == [20]


def test_a_leak_in_the_users_split_is_reported(caplog):
    data = labelled(np.arange(40) % 2, 2, split=np.repeat(["train", "test"], [30, 10]))
    split(data, np.r_[np.arange(39), 0])
    assert "1 held-out images" in caplog.text and "39.png" in caplog.text


def test_empty_and_tiny_classes_get_one_note(caplog):
    split(labelled([1] * 30 + [2] * 30 + [3] * 2 + [4] * 30))
    assert len(caplog.records) == 1 and "1 (0), 4 (2)" in caplog.text


def test_too_little_to_learn_from():
    with pytest.raises(FbpError, match="left to train on"):
        split(labelled([0, 1] * 5))
    with pytest.raises(FbpError, match="same rating"):
        split(labelled([2] * 50))


def test_one_kept_vote_is_a_fair_draw():
    thinned = thin_votes(
        labelled([2] * 2000, votes=np.tile([0.0, 15, 36, 9, 0], (2000, 1)), scores=np.full(2000, 2.9)), 1, seed=0
    )
    assert_array_equal(thinned.votes, np.eye(5)[thinned.labels])
    assert_array_equal(thinned.scores, thinned.labels + 1)
    assert thinned.votes.mean(0) == pytest.approx([0, 0.25, 0.6, 0.15, 0], abs=0.03)
