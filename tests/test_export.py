"""`fbp export`, as a user meets it."""

import csv
import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from support import SMALL
from test_docs import blocks

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.apps.serve.options import Options, open_screens
from fbp_jax.data.demo import demo_dataset
from fbp_jax.data.images.framing import frame
from fbp_jax.data.images.photos import open_photo
from fbp_jax.runs.export import export, layers

STORED = Path(__file__).parent / "stored_runs"
SECRETS = (b"rater-", b"secret", b"face0")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two traits with five and three classes, named raters, and cross-validation."""
    folder, data = tmp_path_factory.mktemp("secret"), demo_dataset().take(np.arange(80))
    rng, rows = np.random.default_rng(0), [("image", "secret_rater", "trait", "rating")]
    for path, score in zip(data.paths, data.scores, strict=True):
        for trait, value, top in [("warm", score, 5), ("cold", 3.5 - score / 2, 3)]:
            votes = rng.normal(value, 0.5, 4).round().clip(1, top)
            rows += [(path, f"rater-{number}", trait, int(vote)) for number, vote in enumerate(votes)]
    with (folder / "votes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    overrides = SMALL | {"data.read.traits": "all", "data.read.rater_column": "secret_rater", "name": "secret"}
    return fbp_jax.train(data=folder / "votes.csv", workdir=folder / "run", overrides=overrides)


@pytest.fixture(scope="module")
def shared(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared") / "model"
    assert main(["export", str(run.folder), "--out", str(folder)]) == 0
    return fbp_jax.load(folder)


@pytest.fixture(scope="module")
def photos():
    return [*demo_dataset().paths[100:112]]


def stored(name, folder):
    shutil.unpack_archive(STORED / f"{name}.zip", folder / "run")
    return fbp_jax.load(folder / "run")


def outputs(path, run, photos):
    images = np.stack([frame(open_photo(photo), run.config.data.image_size, run.framing).pixels for photo in photos])
    return onnxruntime.InferenceSession(path).run(None, {"image": images})


def test_a_folder_scores_as_the_run_does(run, shared, photos):
    assert shared.predict(photos, panel_size=10) == run.predict(photos, panel_size=10)


def test_a_folder_holds_nothing_private(run, shared):
    files = [path for path in shared.folder.rglob("*") if path.is_file()]
    assert not any(secret in path.read_bytes() for path in files for secret in (*SECRETS, bytes(shared.folder.parent)))
    assert {path.name for path in files if "checkpoint" not in path.parts} == {"run.json", "weights.npz"}
    assert "fold1" in run.weights
    assert all(set(part.weights) == {"final", "backbone"} for part in shared.traits)


@pytest.mark.parametrize("command", ["audit", "report"])
def test_a_folder_says_that_it_has_no_votes(shared, command, capsys):
    assert main([command, str(shared.folder)]) == 1
    assert "is an exported model" in capsys.readouterr().err


def test_a_folder_is_served_without_a_review_screen(shared):
    assert [screen.name for screen in open_screens(Options(str(shared.folder)), None)] == ["score"]


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.005), (None, 0.1)])
def test_onnx_gives_each_traits_outputs(run, shared, photos, tmp_path, precision, tolerance):
    path = export(run if precision else shared, tmp_path / "model.onnx", precision=precision)
    onnx.checker.check_model(path, full_check=True)
    assert not any(secret in path.read_bytes() for secret in (*SECRETS, b".py"))
    *scores, probs = found = outputs(path, run, photos)
    made = run.predict(photos)
    wanted = [(one.score, one.score_low, one.score_high) for one in made]
    assert np.abs(np.stack(scores, -1).reshape(-1, 3) - wanted).mean() < tolerance
    assert probs.shape == (12, 2, 5)
    padded = [[*one.probabilities.values(), 0, 0][:5] for one in made]
    assert np.abs(probs.reshape(-1, 5) - padded).mean() < tolerance
    np.testing.assert_array_equal(outputs(path, run, photos[3:4])[0][0], found[0][3])
    about = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    classes = dict(zip(json.loads(about["traits"]), json.loads(about["classes"]), strict=True))
    assert classes == {"warm": [*"12345"], "cold": [*"123"]}
    assert json.loads(about["framing"]) == vars(run.framing)


def test_the_manuals_example_runs_without_jax(tmp_path):
    run = stored("format3-panel", tmp_path)
    assert main(["export", str(run.folder), "--out", str(tmp_path / "model.onnx")]) == 0
    Image.open(STORED / "drawn_face.png").convert("RGB").save(tmp_path / "photo.jpg", quality=95)
    ((_, example),) = blocks("export.md")
    barred = "import sys; sys.modules.update(jax=None, jaxlib=None, flax=None, fbp_jax=None, onnx=None)\n"
    printed = subprocess.check_output([sys.executable, "-c", barred + example], cwd=tmp_path, text=True)
    made = run.predict(tmp_path / "photo.jpg")[0]
    assert [*map(float, printed.split()[:3])] == pytest.approx([made.score, made.score_low, made.score_high], abs=0.15)


@pytest.mark.parametrize("name", ["format1-fbp_diffusion", "format2-panel"])
def test_an_old_run_with_a_denoiser(name, tmp_path):
    folder = fbp_jax.load(export(stored(name, tmp_path), tmp_path / "shared"))
    path = export(folder, tmp_path / "model.onnx", precision="float32")
    score, low, *_ = outputs(path, folder, [STORED / "drawn_face.png"])
    assert score[0] == pytest.approx(json.loads((STORED / "scores.json").read_text())[name]["score"], abs=0.01)
    assert np.isnan(low[0]) == (name == "format1-fbp_diffusion")


def test_a_wrong_file_is_never_left(tmp_path, monkeypatch):
    run = stored("format3-panel", tmp_path)
    monkeypatch.setitem(layers._LAYERS, "tanh_gelu", lambda x: layers.op("Mul", x, -9.0))
    with pytest.raises(fbp_jax.FbpError, match="nothing was written"):
        export(run, tmp_path / "model.onnx", precision="float32")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_only_an_earlier_export_is_replaced(run, tmp_path):
    (tmp_path / "theirs.onnx").write_text("another model")
    for taken in (run.folder, tmp_path, tmp_path / "theirs.onnx"):
        with pytest.raises(fbp_jax.FbpError, match="is there already"):
            export(run, taken)
    export(run, export(run, tmp_path / "model"))
    (tmp_path / "model/notes.txt").touch()
    with pytest.raises(fbp_jax.FbpError, match="is there already"):
        export(run, tmp_path / "model")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "theirs.onnx"]


def test_what_cannot_be_done_is_named(tmp_path, monkeypatch):
    run = stored("format1-fbp_diffusion", tmp_path)
    run.config.diffusion.sampler = "ancestral"
    cases = [
        ("a.onnx", None, "ancestral"),
        ("a.onnx", "int4", "one of"),
        ("a", "int8", "is for"),
        ("a.pt", None, ".pt"),
    ]
    for out, precision, message in cases:
        with pytest.raises(fbp_jax.FbpError, match=message):
            export(run, tmp_path / out, precision=precision)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(fbp_jax.FbpError, match=r"fbp-jax\[export\]"):
        export(run, tmp_path / "a.onnx")
