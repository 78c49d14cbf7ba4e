"""Near copies, and one person's photos, never end up on both sides."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from support import SMALL, read_csv

import fbp_jax
from fbp_jax.data.images import copies
from fbp_jax.data.images.lookalikes import find_lookalikes
from fbp_jax.data.splits import FINAL
from fbp_jax.runs import training as pipeline
from fbp_jax.runs.evaluation import evaluate

CHANGES = {
    "resized": lambda photo: photo.resize((100, 100)),
    "mirrored": ImageOps.mirror,
    "trimmed": lambda photo: photo.crop((5, 11, 146, 153)),
    "darkened": lambda photo: ImageEnhance.Brightness(photo).enhance(0.6),
}


def texture(seed):
    """A picture whose detail falls with its frequency, as a photo's does."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)) for n in (3, 6, 12, 24)]
    pixels = np.average([np.asarray(layer.resize((160, 160))) for layer in layers], 0, weights=(4, 3, 2, 1))
    return Image.fromarray(pixels.astype(np.uint8))


def write_table(folder, photos, labels):
    folder.mkdir()
    for number, photo in enumerate(photos):
        photo.save(folder / f"{number:03}.jpg", quality=80)
    (folder / "t.csv").write_text("image,label\n" + "".join(f"{n:03}.jpg,{k}\n" for n, k in enumerate(labels)))
    return folder / "t.csv"


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_picture_is_found_among_others_and_a_new_one_is_not(change):
    hashes = np.stack([copies.perceptual_hash(copies.thumbnail(texture(seed))) for seed in range(60)])
    changed = (copies.thumbnail(CHANGES[change](texture(seed))) for seed in range(40, 80))
    found = copies.find_copies(changed, hashes, same_set=False)
    assert len(found) >= 18 and (found[:, 1] == found[:, 0] + 40).all()


def test_flat_pictures_are_not_copies_of_everything():
    thumbnails = [np.full((64, 64), grey, np.uint8) for grey in (0, 255)] + [copies.thumbnail(texture(0))]
    hashes = np.stack([*map(copies.perceptual_hash, thumbnails)])
    assert not len(copies.find_copies(thumbnails, hashes, same_set=True))


@pytest.fixture(scope="module")
def run_with_copies(tmp_path_factory):
    """60 pictures with random labels, each with a copy."""
    folder, changes = tmp_path_factory.mktemp("copies"), [*CHANGES.values()]
    photos = [texture(seed) for seed in range(60)] + [changes[seed % 4](texture(seed)) for seed in range(60)]
    labels = np.tile(np.random.default_rng(0).integers(1, 6, 60), 2)
    return fbp_jax.train(data=write_table(folder / "data", photos, labels), workdir=folder / "run", overrides=SMALL)


def test_copies_are_counted_and_held_out_together_so_noise_teaches_nothing(run_with_copies):
    run = run_with_copies
    assert (run.metrics["copies"], run.metrics["units"]) == (120, 60) and "120 images" in run.dataset.notes[-1]
    for split in run.splits.values():
        assert sum(len(set(rows % 60)) for rows in vars(split).values()) == 60
    assert run.metrics["model"]["pearson"] < 0.5
    assert np.corrcoef(run.arrays("out_of_fold")["score"], run.dataset.scores)[0, 1] < 0.6


def test_a_prior_that_learned_nothing_gets_a_warning(run_with_copies, caplog):
    config = run_with_copies.config
    fbp_jax.train(data=config.data.path, workdir=run_with_copies.folder, overrides=SMALL | {"prior.epochs": 3})
    assert "not clearly better than the majority" in caplog.text and "prior.epochs has no effect" in caplog.text


def test_eval_on_other_data_leaves_out_near_copies(run_with_copies, tmp_path):
    run = fbp_jax.load(shutil.copytree(run_with_copies.folder, tmp_path / "run"))
    photos = [ImageOps.mirror(texture(seed).crop((6, 6, 154, 154))) for seed in range(50, 70)]
    assert evaluate(run, str(write_table(tmp_path / "new", photos, np.arange(20) % 5 + 1)))["images"] == 10
    assert read_csv(next(run.folder.glob("evaluations/*/predictions.csv")))[0]["file"] == "010.jpg"


def people(rng, count, photos):
    """Features that vary much with a few traits and with the photo's number, and less with who it is."""
    traits = rng.normal(size=(count, 4)) @ rng.normal(size=(4, 400)) + rng.normal(size=(count, 400))
    poses = 2 * rng.normal(size=(photos, 1, 400))
    return (traits + poses + 0.3 * rng.normal(size=(photos, count, 400))).reshape(-1, 400)


@pytest.mark.parametrize("seed", range(3))
def test_one_persons_photos_are_paired_and_strangers_are_not(seed):
    rng = np.random.default_rng(seed)
    pairs = find_lookalikes(people(rng, 80, 2))
    assert len(np.unique(pairs)) > 150 and (pairs[:, 0] % 80 == pairs[:, 1] % 80).all()
    strangers = people(rng, 160, 1)
    strangers[:3] += 3 * rng.normal(size=400)  # the same hat
    assert not len(find_lookalikes(strangers))


def test_training_holds_one_persons_photos_out_together(tmp_path, monkeypatch):
    features = np.zeros((120, 144), np.float16)
    features[:] = people(np.random.default_rng(0), 60, 2)[:, :144]
    monkeypatch.setattr("fbp_jax.engine.features.Source.pretrained", True)
    monkeypatch.setattr(pipeline, "starting_weights", lambda config: {"backbone": {"unused": np.zeros(1)}})
    for module in ("runs.training", "runs.evaluation"):
        monkeypatch.setattr(f"fbp_jax.{module}.cached_features", lambda *_: features)
    table = write_table(tmp_path / "data", map(texture, range(120)), np.arange(120) % 5 + 1)
    test = fbp_jax.train(data=table, workdir=tmp_path / "run", overrides=SMALL | {"data.fold": 1}).splits[FINAL].test
    assert len(set(test % 60)) <= len(test) / 2 + 1
