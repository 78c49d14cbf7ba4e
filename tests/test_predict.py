import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps
from support import finish, read_csv, start

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.core.sheets import cell
from fbp_jax.data.images import quality
from fbp_jax.data.images.framing import Framing


@pytest.fixture
def faces(panel_run):
    return [Image.open(path).convert("RGB") for path in panel_run.dataset.paths[panel_run.splits["final"].test[:40]]]


def test_a_moved_run_predicts_with_an_empty_cache(panel_run, faces, tmp_path):
    folder, photos = shutil.copytree(panel_run.folder, tmp_path / "moved"), tmp_path / "photos"
    photos.mkdir()
    faces[0].save(photos / "a.png")
    (photos / "b.jpg").write_text("no picture")
    faces[1].save(photos / "c.webp", lossless=True)
    out = tmp_path / "scores.csv"
    finish(start("predict", folder, photos, "--out", out, FBP_CACHE_DIR=str(tmp_path / "cache")), status=1)
    rows = read_csv(out)
    assert [*rows[0]] == [
        "file",
        "class",
        *(f"p_{k}" for k in "12345"),
        "score",
        "score_low",
        "score_high",
        "warning",
        "error",
    ]
    assert [(bool(row["score"]), bool(row["error"])) for row in rows] == [
        (True, False),
        (False, True),
        (True, False),
    ]
    assert float(rows[2]["score"]) == pytest.approx(panel_run.predict(faces[1])[0].score, abs=1e-6)


def test_a_score_does_not_depend_on_the_batch(panel_run, faces):
    together, alone = panel_run.predict(np.stack(faces))[11], panel_run.predict(np.asarray(faces[11]))[0]
    assert together.row() | {"file": ""} == pytest.approx(alone.row() | {"file": ""}, abs=1e-6)
    assert together.score_low <= together.score <= together.score_high
    assert sum(together.probabilities.values()) == pytest.approx(1)


def test_a_face_in_a_scene_scores_like_the_portrait(panel_run, faces, monkeypatch):
    scenes = [
        Image.fromarray(np.pad(face.resize((192, 192)), ((60, 150), (300, 90), (0, 0)), "edge")) for face in faces
    ]
    scores = [[p.score for p in panel_run.predict(photos)] for photos in (faces, scenes)]
    monkeypatch.setattr(panel_run.scorer, "_framing", Framing(faces=False))
    framed, squashed = np.corrcoef([*scores, [p.score for p in panel_run.predict(scenes)]])[0, 1:]
    assert framed > max(0.6, squashed + 0.3)


def test_only_strange_pictures_get_a_warning(panel_run, faces):
    noise = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    blank, static, green = panel_run.predict(
        [np.zeros((50, 80), np.uint8), noise, np.array(faces[0]) * np.uint8([0, 1, 0])]
    )
    assert "no face" in blank.warning and "no face" in static.warning and "unlike" in green.warning
    assert sum(bool(p.warning) for p in panel_run.predict(faces)) <= 2


def test_grey_and_blurred_photos_get_a_warning(panel_run, faces):
    for word, change in (("grey", ImageOps.grayscale), ("blurred", lambda f: f.filter(ImageFilter.GaussianBlur(3)))):
        assert np.mean([word in p.warning for p in panel_run.predict(map(change, faces))]) > 0.8


def test_grey_photos_are_no_flaw_where_training_had_them(faces):
    greys = [np.asarray(face.convert("L").convert("RGB")) for face in faces]
    measures = np.array([*map(quality.measure, [*map(np.asarray, faces), *greys[:5]])])
    assert quality.warnings(measures[-1], quality.learn_limits(measures[:-5]))
    assert not quality.warnings(measures[-5], quality.learn_limits(measures))


def test_out_never_replaces_another_kind_of_file(panel_run, tmp_path, capsys):
    ratings = tmp_path / "ratings.csv"
    ratings.write_text("\nfile,rating\na.png,3\n")
    assert main(["predict", str(panel_run.folder), panel_run.dataset.paths[0], "--out", str(ratings)]) == 1
    assert ratings.read_text() == "\nfile,rating\na.png,3\n"
    assert "Choose another --out" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_formulas_stay_text(text):
    assert (cell(text), cell("-2"), cell(-0.5)) == (f"'{text}", "-2", "-0.5")


def test_runs_that_cannot_be_opened_say_why(panel_run, faces, tmp_path):
    with pytest.raises(fbp_jax.FbpError, match="not a run"):
        fbp_jax.load(tmp_path)
    folder = shutil.copytree(panel_run.folder, tmp_path / "run")
    shutil.rmtree(folder / "checkpoint")
    with pytest.raises(fbp_jax.FbpError, match="damaged"):
        fbp_jax.load(folder).predict(faces[0])
    (folder / "run.json").write_text(json.dumps(panel_run.record | {"format": 99}))
    with pytest.raises(fbp_jax.FbpError, match="later fbp-jax"):
        fbp_jax.load(folder)
