"""Features written to a file, and runs that are trained on one."""

import csv
import shutil

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SMALL, demo_table, read_csv

import fbp_jax
from fbp_jax import FbpError
from fbp_jax.apps.cli import main
from fbp_jax.data.demo import demo_dataset
from fbp_jax.data.feature_file import read_features
from fbp_jax.data.given_features import fit_scaling, rescale
from fbp_jax.data.prepare import prepare
from fbp_jax.data.traits import read_traits
from fbp_jax.runs.evaluation import evaluate
from fbp_jax.settings.resolve import resolve

COUNT = 80
NAMES = [f"face{row:03}.jpg" for row in range(COUNT)]
VALUES = np.random.default_rng(0).normal(size=(COUNT, 6))
ONE_SPLIT = {"data.test_share": 0.2}


def table(folder, names=NAMES, values=VALUES, traits=("warm",)):
    """Five raters, whose votes on each trait follow one of the features. No photo exists."""
    rng = np.random.default_rng(1)
    rows = [
        [name, f"r{rater}", *np.rint(3 + row[: len(traits)] + rng.normal(0, 0.4, len(traits))).clip(1, 5).astype(int)]
        for name, row in zip(names, values, strict=False)
        for rater in range(5)
    ]
    with (folder / "votes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "rater", *traits], *rows])
    return folder / "votes.csv"


def saved(folder, file=NAMES, features=VALUES, **more):
    np.savez(folder / "features.npz", files=file, features=features, **more)
    return folder / "features.npz"


def prepared(votes, features, **keys):
    config = resolve(data=votes, overrides={"data.features": features} | keys)
    return prepare(read_traits(config)[0], config)


def fbp(*arguments):
    return main([*map(str, arguments)])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    return fbp_jax.train(data=table(folder), features=saved(folder), workdir=folder / "run", overrides=ONE_SPLIT)


@pytest.mark.parametrize(
    ("in_table", "in_file"),
    [
        ("face{:03}.jpg", "/data/set/face{:03}.jpg"),
        ("/home/me/photos/face{:03}.jpg", "face{:03}.jpg"),
        ("photos/face{:03}.jpg", "C:\\set\\photos\\face{:03}.jpg"),
        ("https://example.org/face{:03}.jpg?x=1", "./photos/face{:03}.jpg"),
        ("face{:03}", "photos/face{:03}.JPG"),
        ("face{:03}.jpg", "face{:03}"),
        ("{}", "{:03}.png"),
        ("p{}/face.jpg", "/data/p{}/face.jpg"),
    ],
)
@pytest.mark.parametrize("kind", [str, bytes])
def test_names_are_matched_however_they_are_written(in_table, in_file, kind, tmp_path):
    order, names = np.random.default_rng(2).permutation(COUNT), [in_table.format(row) for row in range(30)]
    features = saved(tmp_path, np.array([in_file.format(row) for row in order], kind), VALUES[order])
    found = prepared(table(tmp_path, names), features)
    assert_array_equal(found.given_features(), VALUES[[names.index(name) for name in found.dataset.files]])
    assert len(found.dataset) == 30


def test_folders_tell_images_of_one_name_apart(tmp_path):
    features = saved(tmp_path, [f"{side}/{name}" for side in ("calm", "glad") for name in NAMES[:40]])
    with pytest.raises(FbpError, match="could be any of"):
        prepared(table(tmp_path, NAMES[:40]), features)
    assert_array_equal(
        prepared(tmp_path / "votes.csv", features, **{"data.read.images": "glad"}).given_features(), VALUES[40:]
    )
    features = saved(tmp_path, ["calm/" + NAMES[0], *(f"glad/{name}" for name in NAMES[1:])])
    with pytest.raises(FbpError, match=r"glad/face000\.jpg: no row"):
        prepared(table(tmp_path, [f"glad/{name}" for name in NAMES]), features)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"file": NAMES[2:], "features": VALUES[2:]}, r"2 of 80 images have no features(?s:.*)face001.jpg: no row"),
        ({"file": [f"other{row}.png" for row in range(COUNT)]}, "the features are for 'other0.png'"),
        ({"file": ["./" + NAMES[1], *NAMES[1:]]}, r"more than one row(?s:.*)face001.jpg"),
        ({"file": np.array(NAMES, object)}, "holds Python objects"),
        ({"file": VALUES}, "must be a list of texts"),
        ({"features": np.where(np.arange(COUNT)[:, None] == 7, np.nan, VALUES)}, r"NaN(?s:.*)face007.jpg"),
        ({"features": VALUES.T}, r"\(80, width\), but is \(6, 80\)"),
        ({"features": VALUES.reshape(COUNT, 2, 3)}, "one row for each image"),
        ({"features": VALUES[:, :0]}, "one row for each image"),
        ({"features": VALUES.astype(str)}, "real numbers"),
        ({"copy_of": np.arange(3)}, "`copy_of`"),
    ],
)
def test_a_faulty_file_is_refused_with_its_fault(arrays, message, tmp_path):
    with pytest.raises(FbpError, match=message):
        prepared(table(tmp_path), saved(tmp_path, **arrays))


def test_what_is_no_features_file_is_refused(tmp_path):
    np.savez(tmp_path / "keys.npz", names=NAMES, x=VALUES), np.save(tmp_path / "bare.npy", VALUES)
    (tmp_path / "cut.npz").write_bytes(saved(tmp_path).read_bytes()[:2000])
    faults = {"keys.npz": "has: names, x", "bare.npy": "not an .npz", "cut.npz": "damaged", "no.npz": "No such file"}
    for name, message in faults.items():
        with pytest.raises(FbpError, match=message):
            read_features(tmp_path / name)


def test_images_without_features_can_be_skipped(tmp_path):
    found = prepared(table(tmp_path), saved(tmp_path, NAMES[2:], VALUES[2:]), **{"data.read.skip_missing": True})
    assert found.dataset.files.tolist() == NAMES[2:]


@pytest.mark.parametrize("scale", [1e-200, 1e200, np.logspace(-9, 9, 6)])
def test_the_features_unit_and_offset_do_not_matter(scale):
    values = (VALUES + 1e6) * scale
    assert_allclose(rescale(fit_scaling(values), values), rescale(fit_scaling(VALUES), VALUES), atol=1e-5)


def test_bfloat16_is_read(tmp_path):
    values = VALUES.astype(ml_dtypes.bfloat16)
    assert_array_equal(read_features(saved(tmp_path, features=values)).values, values.astype(np.float32))


def test_only_the_panel_method_takes_features(tmp_path):
    for choice in ({"method": "card"}, {"overrides": {"prior.backbone": "resnet18"}}):
        with pytest.raises(FbpError, match="features"):
            fbp_jax.train(data=table(tmp_path), features=saved(tmp_path), workdir=tmp_path / "run", **choice)


def test_such_a_run_learns_and_serves_every_command(run, tmp_path, capsys):
    assert run.metrics["model"]["pearson"] > 0.9
    for command in (["eval"], ["audit"], ["report", "--faces"]):
        assert fbp(*command, run.folder) == 0
    assert "features from a file" in (run.folder / "report.html").read_text()
    assert fbp("predict", run.folder, run.config.data.features, "--out", tmp_path / "scores.csv") == 0
    scores = np.array([float(row["score"]) for row in read_csv(tmp_path / "scores.csv")])
    assert_allclose(scores[run.held_out.rows], run.held_out.score, atol=1e-5)
    assert_allclose([made.score for made in run.predict(features=VALUES[:3])], scores[:3], atol=1e-5)
    assert fbp("predict", run.folder, "me.jpg") == 1 and "cannot read photos" in capsys.readouterr().err
    with pytest.raises(FbpError, match="trained on 6 features an image, and these are 5"):
        run.predict(features=VALUES[:, :5])


def test_other_data_is_scored_without_the_training_images(run, tmp_path):
    names, values = [*NAMES, *(f"new{row}.jpg" for row in range(20))], np.r_[VALUES, -VALUES[:20]]
    evaluate(run, table(tmp_path, names, values), features=saved(tmp_path, names, values))
    assert len(read_csv(next(run.folder.glob("evaluations/*/predictions.csv")))) == 20 + len(run.held_out.rows)


def test_changed_features_are_changed_data_and_reordered_ones_are_not(run, tmp_path, caplog):
    copy = fbp_jax.load(shutil.copytree(run.folder, tmp_path / "run"))
    assert evaluate(copy, features=saved(tmp_path, NAMES[::-1], VALUES[::-1])) == run.metrics
    changed = saved(tmp_path, features=VALUES[:, ::-1])
    with pytest.raises(FbpError, match="its features differ"):
        evaluate(copy, features=changed)
    fbp_jax.train(data=run.config.data.path, features=changed, workdir=copy.folder, overrides=ONE_SPLIT)
    assert "trained again" in caplog.text and (copy.folder / "earlier" / "run.json").exists()


def test_a_single_feature_is_enough(tmp_path):
    features = saved(tmp_path, features=VALUES[:, :1].round(1))  # Many images share a value, and are no copies.
    run = fbp_jax.train(data=table(tmp_path), features=features, workdir=tmp_path / "run", overrides=ONE_SPLIT)
    assert run.metrics["model"]["pearson"] > 0.9 and run.metrics["copies"] == 0


def test_several_traits(tmp_path):
    votes, keys = table(tmp_path, traits=("warm", "bold")), ONE_SPLIT | {"data.read.traits": "all"}
    run = fbp_jax.train(data=votes, features=saved(tmp_path), workdir=tmp_path / "run", overrides=keys)
    warm, bold = run.predict(features=np.array([[1.5, -1.5, 0, 0, 0, 0]]))
    assert (warm.trait, bold.trait) == ("warm", "bold") and warm.score > 4 and bold.score < 2


def test_written_features_give_the_scores_of_their_photos(tmp_path):
    votes, photos = demo_table(tmp_path / "votes.csv", 40), demo_dataset().paths[:40].tolist()
    out, small = tmp_path / "out.npz", [f"--config.{key}={value}" for key, value in SMALL.items()]
    assert fbp("features", *photos[::-1], tmp_path / "missing.jpg", "--out", out, *small) == 1
    with np.load(out) as written:
        assert written["file"].tolist() == photos[::-1] and len(written["features"]) == 40
    on_photos = fbp_jax.train(data=votes, workdir=tmp_path / "photos", overrides=SMALL | ONE_SPLIT)
    on_file = fbp_jax.train(data=votes, features=out, workdir=tmp_path / "file", overrides=SMALL | ONE_SPLIT)
    assert_allclose(on_file.held_out.score, on_photos.held_out.score, atol=1e-6)

    assert fbp("features", *photos[:3], "--run", on_photos.folder, "--out", out) == 0
    assert_array_equal(read_features(out).values, on_photos.features(photos[:3]))
    from_file, from_photos = on_photos.predict(features=out), on_photos.predict(photos[:3])
    assert_allclose([made.score for made in from_file], [made.score for made in from_photos], atol=1e-5)
    with pytest.raises(FbpError, match=r"missing\.jpg: no such file"):
        on_photos.features("missing.jpg")
    assert fbp("features", photos[0], "--out", votes) == 1
