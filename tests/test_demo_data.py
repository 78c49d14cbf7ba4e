from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from fbp_jax.data.demo import RATER_BIAS, demo_dataset, demo_truth, draw_face
from fbp_jax.data.images.faces import find_faces
from fbp_jax.data.images.photos import open_photo


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return demo_dataset()


@pytest.fixture(scope="module")
def photos(demo):
    return [open_photo(path) for path in demo.paths]


def test_classes_are_imbalanced_and_votes_match_the_ratings(demo):
    assert np.bincount(demo_truth().classes).tolist() == [96, 240, 480, 264, 120]
    assert 0.35 < demo.class_counts["3"] / len(demo) < 0.45
    assert set(demo.votes.sum(1)) == {5, 6, 7, 8, 9}
    ratings = demo.ratings
    assert len(set(zip(ratings.image, ratings.rater, strict=True))) == demo.votes.sum()
    means = np.bincount(ratings.image, ratings.value) / np.bincount(ratings.image)
    np.testing.assert_allclose(demo.scores, means)
    assert set(demo.groups) == {"glasses", "no glasses"}


def test_votes_follow_the_stated_transition_matrix(demo):
    classes, transition = demo_truth()
    np.testing.assert_allclose(transition.sum(1), 1)
    counts = np.eye(5)[classes].T @ demo.votes
    expected = counts.sum(1, keepdims=True) * transition
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected * (1 - transition)) + 1).all()


def test_raters_have_their_stated_bias(demo):
    truth = demo_truth().classes[demo.ratings.image] + 1
    for rater, bias in RATER_BIAS.items():
        rows = (demo.ratings.rater == rater) & (truth == 3)  # the scale's ends would clip the others
        assert demo.ratings.value[rows].mean() - 3 == pytest.approx(bias, abs=0.13)


def test_a_seed_gives_the_same_data_in_any_cache_and_is_drawn_once(tmp_path, monkeypatch):
    def made(cache, seed):
        monkeypatch.setenv("FBP_CACHE_DIR", str(tmp_path / cache))
        dataset = demo_dataset(10, seed)
        return dataset.votes.tolist(), [Path(path).read_bytes() for path in dataset.paths]

    first = made("a", 1)
    assert first == made("b", 1) != made("b", 2)
    monkeypatch.delattr("fbp_jax.data.demo.draw_face")
    assert first == made("a", 1)


def test_a_linear_model_learns_the_class_from_small_augmented_grey_images(demo, photos):
    rng = np.random.default_rng(0)

    def augmented(photo):
        grey = ImageEnhance.Brightness(photo.convert("L")).enhance(rng.uniform(0.8, 1.2))
        grey = grey.rotate(rng.uniform(-10, 10), fillcolor=200).resize((28, 28))
        return np.asarray(grey, np.float32)[:, :: rng.choice([1, -1])].ravel()

    pixels = np.stack([augmented(photo) for photo in photos])
    pixels = (pixels - pixels.mean(0)) / 64
    features = np.maximum(pixels @ rng.normal(0, 1 / 28, (784, 512)) + 0.3, 0)
    train, test = features[:900], features[900:]
    weights = np.linalg.solve(train.T @ train + 3 * np.eye(512), train.T @ demo.scores[:900])
    assert np.mean(np.rint(test @ weights).clip(1, 5) == demo_truth().classes[900:] + 1) > 0.65


def test_skin_colour_says_nothing_of_the_score(demo, photos):
    cheeks = np.array([photo.getpixel((30, 55)) for photo in photos]).mean(1)
    assert cheeks.std() > 20
    assert abs(np.corrcoef(cheeks, demo.scores)[0, 1]) < 0.1


def test_the_detector_sees_the_drawn_faces(photos):
    assert sum(len(find_faces(photo)) == 1 for photo in photos[:100]) >= 97


def test_a_face_is_the_same_at_any_size():
    small, large = (draw_face(np.random.default_rng(3), size) for size in (64, 320))
    assert large.size == (320, 320)
    assert np.abs(np.asarray(large.resize((64, 64), Image.Resampling.BOX), float) - small).mean() < 8
