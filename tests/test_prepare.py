import json
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fbp_jax.apps.cli import main
from fbp_jax.data.prepare import prepare
from fbp_jax.data.traits import read_traits
from fbp_jax.engine.feed import Images, map_rows
from fbp_jax.settings.resolve import resolve

PIXELS = np.random.default_rng(0).integers(256, size=(13, 32, 32, 3), dtype=np.uint8)


@pytest.fixture
def table(tmp_path):
    for row, image in enumerate(PIXELS):
        Image.fromarray(image).save(tmp_path / f"{row:02}.bmp")
    lines = [f"{row:02}.bmp,{row % 3 + 1}\n" for row in range(len(PIXELS))]
    (tmp_path / "ratings.csv").write_text("image,label\n" + "".join(lines))
    return tmp_path / "ratings.csv"


def prepared(table, **overrides):
    config = resolve("demo", data=table, overrides={"data.image_size": 32} | overrides)
    return prepare(read_traits(config)[0], config)


def test_prepare_prints_one_object_and_leaves_the_folder_alone(table, capsys):
    before = sorted(table.parent.iterdir())
    assert main(["prepare", str(table), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["images"], printed["class_counts"]) == (13, {"1": 5, "2": 4, "3": 4})
    assert sorted(table.parent.iterdir()) == before


def test_the_cache_notices_a_file_replaced_with_its_size_and_date_kept(table):
    first, path = prepared(table), table.parent / "03.bmp"
    status = path.stat()
    Image.fromarray(PIXELS[0]).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = prepared(table)
    assert_array_equal(second.pixels(np.array([3, 4])), PIXELS[[0, 4]])
    assert second.pixel_hashes[3] == second.pixel_hashes[0]
    assert [key for key, value in first.fingerprint.items() if second.fingerprint[key] != value] == ["images"]


def test_missing_and_unreadable_images_are_listed_together(table, capsys):
    (table.parent / "02.bmp").unlink()
    (table.parent / "05.bmp").write_text("not a picture")
    assert main(["train", "--config=demo", "--data", str(table), "--workdir", str(table.parent / "run")]) == 1
    message = capsys.readouterr().err
    assert all(part in message for part in ("02.bmp", "05.bmp", "--skip-missing"))
    kept = prepared(table, **{"data.read.skip_missing": True})
    assert_array_equal(kept.pixels(np.arange(11)), np.delete(PIXELS, [2, 5], axis=0))


@pytest.mark.parametrize("resident_mb", [0, 100])
def test_streamed_and_resident_images_are_each_seen_once(table, resident_mb):
    images, rows = Images(prepared(table), resident_mb), np.arange(13)[::-1]
    seen = map_rows("", lambda batch: batch, rows, {"twice": 2 * np.arange(13), "image": images})
    assert_array_equal(seen["image"], PIXELS[rows])
    assert_array_equal(seen["twice"], 2 * rows)


def test_a_dataset_that_is_not_there_says_where_to_get_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FBP_DATA_DIR", str(tmp_path))
    assert main(["train", "--config=scut5500", "--workdir", str(tmp_path / "run")]) == 1
    assert "github.com/HCIILAB" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
