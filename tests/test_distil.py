"""`fbp distil`: what the student sees, and whether its figures can be believed."""

import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale
from support import SMALL, demo_table, labelled

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.data.demo import demo_dataset
from fbp_jax.data.splits import FINAL
from fbp_jax.parts import student
from fbp_jax.parts.interfaces import CalibrationSet, PriorOutput, Samples
from fbp_jax.parts.readouts import StudentReadout

QUICK = {"prior.backbone": "resnet18", "prior.epochs": 6, "prior.learning_rate": 3e-3, "data.image_size": 32}


@pytest.fixture(scope="module")
def taught(panel_run, tmp_path_factory):
    """A student, and the paths of the images that it was taught on."""
    folder, data, split = tmp_path_factory.mktemp("student"), panel_run.dataset, panel_run.splits[FINAL]
    (photos := folder / "unrated").mkdir()
    shutil.copy(data.paths[split.test[0]], photos / "of_a_test_image.png")
    shutil.copy(data.paths[split.train[0]], photos / "of_a_training_image.png")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(photos / "new.png")
    (photos / "broken.png").write_text("no picture")
    seen, teach = [], student.teach

    def spy(backbone, start, images, targets, rows, trainer):
        seen.extend(images.prepared.dataset.paths[rows])
        return teach(backbone, start, images, targets, rows, trainer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(student, "teach", spy)
        return fbp_jax.distil(panel_run, folder / "run", unrated=[photos], overrides=QUICK), seen


def test_only_training_images_and_new_photos_teach(panel_run, taught):
    run, seen = taught
    split = run.splits[FINAL]
    assert_array_equal(split.test, panel_run.splits[FINAL].test)
    assert len(split.val) > 50
    assert seen == [*run.dataset.paths[split.train], str(run.folder.parent / "unrated" / "new.png")]


def test_the_student_learns_and_is_an_ordinary_run(taught):
    run, _ = taught
    losses = [record["loss"] for record in run.curves() if record["stage"] == "student-prior"]
    assert np.mean(losses[-5:]) < 0.8 * losses[0]
    assert run.metrics["model"]["pearson"] > 0.7
    assert run.metrics["model"]["coverage"] > 0.75
    made = fbp_jax.load(run.folder).predict(run.dataset.paths[run.held_out.rows[:8]].tolist())
    assert_allclose([p.score for p in made], run.held_out.score[:8], atol=0.01)
    assert [main([command, str(run.folder)]) for command in ("eval", "audit", "report")] == [0, 0, 0]


def test_other_photos_make_another_student(panel_run, taught):
    folder = taught[0].folder
    again = fbp_jax.distil(panel_run, folder, unrated=[folder.parent / "unrated"], overrides=QUICK)
    assert again.metrics["seconds"] == taught[0].metrics["seconds"]
    with pytest.raises(fbp_jax.FbpError, match=r"prior\.teacher was"):
        fbp_jax.distil(panel_run, folder, overrides=QUICK)


def test_a_cross_validated_run_of_two_traits_teaches_one_student_that_finds_nothing_in_noise(tmp_path):
    rng, paths = np.random.default_rng(0), demo_dataset().paths[:400]
    rows = [f"{path},{trait},{rng.integers(1, 6)}" for path in paths for trait in ("warm", "bold")]
    (table := tmp_path / "votes.csv").write_text("\n".join(["image,trait,rating", *rows]))
    teacher = fbp_jax.train(data=table, workdir=tmp_path / "teacher", overrides=SMALL | {"data.read.traits": "all"})
    run = fbp_jax.distil(teacher, tmp_path / "student", overrides=QUICK)
    assert_array_equal(run.splits[FINAL].test, teacher.splits["fold1"].test)
    assert [abs(part.metrics["model"]["pearson"]) < 0.45 for part in run.traits] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config.data.fold=2"], "data.fold cannot be set"),
        (["--config.data.val_share=0"], "0 validation images"),
        (["--unrated", "."], "no photos in"),
    ],
)
def test_refusals(panel_run, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["distil", str(panel_run.folder), "--workdir", "small", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "small").exists()


def test_a_student_neither_teaches_nor_comes_from_training(panel_run, taught, tmp_path):
    with pytest.raises(fbp_jax.FbpError, match="itself distilled"):
        fbp_jax.distil(taught[0], tmp_path / "a")
    with pytest.raises(fbp_jax.FbpError, match="teacher's own folder"):
        fbp_jax.distil(panel_run, panel_run.folder)
    with pytest.raises(fbp_jax.FbpError, match="fbp distil"):
        fbp_jax.train(taught[0].config, data=demo_table(tmp_path / "votes.csv", 50), workdir=tmp_path / "b")


def test_fine_tuning_starts_from_a_student_unless_it_knows_the_test_images(panel_run, taught, tmp_path):
    run = taught[0]
    still = QUICK | {"prior.weights": str(run.folder), "prior.epochs": 1, "prior.learning_rate": 0}

    def train(name, changes):
        return fbp_jax.train("demo", method="classifier", workdir=tmp_path / name, overrides=still | changes)

    started = train("same", {}).weights[FINAL]["prior"]["params"]["backbone"]
    jax.tree.map(assert_array_equal, started, run.weights["backbone"]["params"])
    with pytest.raises(fbp_jax.FbpError, match=r"learned from \d+ of this run's test images"):
        train("other split", {"seed": 1})
    with pytest.raises(fbp_jax.FbpError, match="is not a mobilevit_xs"):
        train("other backbone", {"prior.backbone": "mobilevit_xs"})
    with pytest.raises(fbp_jax.FbpError, match="not from `fbp distil`"):
        train("no student", {"prior.weights": str(panel_run.folder)})


def test_the_lesson_has_scikit_learns_components():
    rng, rows = np.random.default_rng(0), np.arange(300)
    features = rng.normal(size=(300, 3)) * [4, 2, 1] @ rng.normal(size=(3, 20)) + 0.1 * rng.normal(size=(300, 20))
    targets = student.lesson(rng.normal(size=(300, 2)), features, rows)
    assert_allclose([targets[:, :2].var(0).sum(), targets[:, 2:].var(0).sum()], 1, rtol=1e-4)
    assert_allclose(abs(targets[:, 2:5]), abs(PCA(3).fit_transform(scale(features))) / 20**0.5, atol=1e-3)


def test_intervals_allow_for_an_error_that_the_training_images_hid():
    rng, rows = np.random.default_rng(0), np.arange(3000)
    values = 3 + 0.4 * rng.normal(size=3000)
    data = labelled(rng.integers(5, size=3000), scores=values + 0.3 * rng.normal(size=3000))
    believed = {"error": np.full(3000, 0.1**2), "noise": np.full(3000, 0.3**2)}
    prior = PriorOutput(np.full((3000, 5), 0.2), np.full(3000, 3.0), None, None, **believed)
    readout = StudentReadout(SimpleNamespace(at_inference="never"), data.scale)
    constants = readout.calibrate(CalibrationSet(data, prior, Samples(None), rows, rows >= 0, 1, None), np.eye(5))
    found = readout.read(constants, prior, Samples(None), np.inf)
    assert ((found.low <= values) & (values <= found.high)).mean() == pytest.approx(0.9, abs=0.04)
