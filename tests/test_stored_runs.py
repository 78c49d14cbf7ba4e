"""Runs written by earlier releases open whole, and give the scores that they gave then."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import read_csv

import fbp_jax
from fbp_jax.apps.cli import main

STORED = Path(__file__).parent / "stored_runs"


@pytest.mark.parametrize("name", json.loads((STORED / "scores.json").read_text()))
def test_a_stored_run(name, tmp_path):
    folder = tmp_path / "run"
    shutil.unpack_archive(STORED / f"{name}.zip", folder)
    run = fbp_jax.load(folder)
    row = run.predict(Image.open(STORED / "drawn_face.png"))[0].row()
    expected = json.loads((STORED / "scores.json").read_text())[name]
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=2e-3)
    assert not (run.config.diffusion.identity_init or run.config.diffusion.precise_norm)
    assert main(["audit", str(folder)]) == main(["report", str(folder)]) == 0
    assert len(read_csv(folder / "audit.csv")) == len(fbp_jax.load(folder).splits["final"].known)
