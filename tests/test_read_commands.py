"""Reading through `fbp prepare --out` and `fbp_jax.train`."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import read_csv

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.core.dataset import Dataset
from fbp_jax.data.traits import read_traits
from fbp_jax.runs import training
from fbp_jax.settings.resolve import from_stored

TABLE = "photo,rater,warmth,sex,site\na,x,1,f,Oulu\na,y,2,f,Oulu\nb,x,4,m,Oulu\nc,x,5,f,Pune\n"


def read(config):
    (dataset,) = read_traits(config)
    return dataset


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in zip("abc", np.random.default_rng(0).integers(256, size=(3, 32, 32, 3)), strict=True):
        Image.fromarray(pixels.astype(np.uint8)).save(f"{name}.png")
    Path("t.csv").write_text(TABLE)


@pytest.fixture
def config_of(monkeypatch):
    """`fbp_jax.train`, stopped where training would start. It returns the config, as a run stores it."""
    monkeypatch.setattr(training, "run_training", lambda config, *_, **__: from_stored(json.loads(config.to_json())))
    monkeypatch.setattr(training, "warn_of", lambda run: None)
    return fbp_jax.train


def test_prepare_writes_the_reading(tmp_path):
    assert main(["prepare", "t.csv", "--out", "read.csv", "--group-column", "sex,site"]) == 0
    rows = read_csv(tmp_path / "read.csv")
    assert list(rows[0]) == ["file", "path", "trait", "votes", "mean_rating", "sex", "site", "warning"]
    assert list(rows[0].values())[:7] == ["a", str(tmp_path / "a.png"), "warmth", "2", "1.5", "f", "Oulu"]
    Path("means.csv").write_text("image,mean\na,1.5\nb,4.25\n")
    assert main(["prepare", "means.csv", "--out", "means-read.csv"]) == 0
    assert [(r["votes"], r["mean_rating"]) for r in read_csv(tmp_path / "means-read.csv")] == [
        ("", "1.5"),
        ("", "4.25"),
    ]


def test_prepare_never_replaces_the_table(tmp_path):
    assert main(["prepare", "t.csv", "--out", "t.csv"]) == 1
    assert Path("t.csv").read_text() == TABLE
    assert main(["prepare", "t.csv", "--out", "read.csv"]) == 0
    assert main(["prepare", "read.csv", "--out", "read.csv"]) == 1
    assert read_csv(tmp_path / "read.csv")[0]["votes"] == "2"


def test_groups_of_one_column_and_of_several(config_of, tmp_path):
    one, both = (read(config_of(data="t.csv", overrides={"data.read.group_column": c})) for c in ("sex", "sex,site"))
    assert one.groups.tolist() == ["f", "m", "f"] and list(one.group_rows) == ["f", "m"]
    both.save(tmp_path / "dataset.npz")
    rows = Dataset.load(tmp_path / "dataset.npz").take(np.array([2, 0])).group_rows
    assert {name: rows.tolist() for name, rows in rows.items()} == {
        "sex: f": [0, 1],
        "site: Oulu": [1],
        "site: Pune": [0],
    }


def test_several_tables_are_found_again_from_elsewhere(config_of, monkeypatch):
    Path("more, later.csv").write_text("photo,rater,warmth\nb,z,5\n")
    config = config_of(data=["t.csv", Path("more, later.csv")])
    monkeypatch.chdir("/")
    assert read(config).scores.tolist() == [1.5, 4.5, 5]


LIKE_PANDAS = SimpleNamespace(
    columns=[], index=SimpleNamespace(names=[None], dtype=np.dtype(int)), to_csv=lambda index: TABLE
)
LIKE_POLARS = SimpleNamespace(columns=[], write_csv=lambda: TABLE)


@pytest.mark.parametrize("frame", [LIKE_PANDAS, LIKE_POLARS])
def test_a_frame_is_kept_so_that_its_run_can_read_it_again(config_of, frame, monkeypatch):
    config = config_of(data=frame)
    assert config_of(data=frame).data.path == config.data.path
    monkeypatch.chdir("/")
    assert read(config).scores.tolist() == [1.5, 4, 5]


@pytest.mark.parametrize("data", [{"photo": ["a"]}, [], [["a", 1]]])
def test_other_data_is_refused(data):
    with pytest.raises(fbp_jax.FbpError, match="data must"):
        fbp_jax.train(data=data)
