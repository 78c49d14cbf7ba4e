"""Training again after votes or photos were added."""

import pytest
from support import SMALL, demo_table, read_csv

import fbp_jax
from fbp_jax.engine import feature_cache
from fbp_jax.runs import evaluation, updating


def stop(*_):
    raise KeyboardInterrupt


def test_the_earlier_result_stays_until_the_new_one_is_whole(tmp_path, monkeypatch):
    folder, computed, batches = tmp_path / "run", [], feature_cache.map_batches

    def train(images, start=0):
        table = demo_table(tmp_path / "ratings.csv", images, start)
        return fbp_jax.train(data=table, workdir=folder, overrides=SMALL | {"data.test_share": 0, "seed": 7411})

    def counting(function, rows, columns):
        computed.append(len(rows))
        return batches(function, rows, columns)

    monkeypatch.setattr(feature_cache, "map_batches", counting)
    train(60)
    (folder / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(evaluation, "score_held_out", stop)
        train(84)
    assert len(fbp_jax.load(folder).dataset) == len(read_csv(folder / "consensus.csv")) == 60

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(updating, "_move", stop)
        train(84)
    assert len(fbp_jax.load(folder).dataset) == 60
    assert len(train(84).dataset) == len(read_csv(folder / "consensus.csv")) == 84
    assert len(fbp_jax.load(folder / "earlier").dataset) == 60 and (folder / "notes.txt").read_text() == "mine"

    assert len(train(50, start=20).dataset) == 50
    assert computed == [60, 24]
