"""The default recipe's consensus, panel sizes and several traits, through its commands."""

import csv
import math

import numpy as np
import pytest
from support import SMALL, read_csv

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.data.demo import demo_dataset


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.fixture(scope="module")
def two_traits(tmp_path_factory):
    """Three votes an image. One trait is the other reversed, and lacks the last ten images."""
    folder, data, rng = tmp_path_factory.mktemp("traits"), demo_dataset().take(np.arange(300)), np.random.default_rng(0)
    rows = [("image", "trait", "rating")]
    for number, (path, score) in enumerate(zip(data.paths, data.scores, strict=True)):
        for trait, value in [("warm", score), ("cold", 6 - score)][: 2 if number < 290 else 1]:
            rows += [(path, trait, int(vote)) for vote in rng.normal(value, 1, 3).round().clip(1, 5)]
    with (folder / "votes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    overrides = SMALL | {"data.read.traits": "all", "data.test_share": 0.25}
    return fbp_jax.train(data=folder / "votes.csv", workdir=folder / "run", overrides=overrides), data


def test_each_trait_has_its_own_figures_and_rows(two_traits, tmp_path):
    run, data = two_traits
    assert all(found["model"]["pearson"] > 0.4 for found in run.metrics["traits"].values())
    assert main(["predict", str(run.folder), *data.paths[:30], "--votes", "--out", str(tmp_path / "out.csv")]) == 0
    rows = read_csv(tmp_path / "out.csv")
    warm, cold = (column([row for row in rows if row["trait"] == name], "score") for name in ("warm", "cold"))
    assert len(warm) == len(cold) == 30 and np.corrcoef(warm, cold)[0, 1] < -0.7
    np.testing.assert_allclose(sum(column(rows, f"v_{k}") for k in range(1, 6)), 1, atol=1e-3)


def test_the_consensus_beats_the_votes_alone(two_traits):
    run, data = two_traits
    everything = read_csv(run.folder / "consensus.csv")
    rows = [row for row in everything if row["trait"] == "warm"]
    truth = np.array([data.scores[data.paths == row["file"]][0] for row in rows])
    assert len(everything) == 590 and sorted(column(rows, "next_vote")) == [*range(1, 301)]
    ours, raw = (np.square(column(rows, name) - truth).mean() for name in ("consensus", "mean_rating"))
    assert ours < 0.8 * raw
    assert ((column(rows, "consensus_low") < truth) & (truth < column(rows, "consensus_high"))).mean() > 0.7


def test_eval_audit_and_report_take_several_traits(two_traits):
    run, _ = two_traits
    before = run.metrics
    assert [main([command, str(run.folder)]) for command in ("eval", "audit", "report")] == [0, 0, 0]
    assert run.metrics["traits"]["cold"]["model"] == pytest.approx(before["traits"]["cold"]["model"])
    assert {row["trait"] for row in read_csv(run.folder / "audit.csv")} == {"warm", "cold"}


def test_a_larger_panel_has_a_narrower_interval(two_traits):
    run, data = two_traits
    made = [run.predict(data.paths[:8], panel_size=size) for size in (1, None, 3, 30, math.inf)]
    widths = [np.mean([p.score_high - p.score_low for p in each]) for each in made]
    assert widths[0] > widths[2] > widths[3] > widths[4] > 0 and widths[1] == pytest.approx(widths[2])
    assert [p.score for p in made[0]] == [p.score for p in made[-1]]
    with pytest.raises(fbp_jax.FbpError, match="1 or more"):
        run.predict(data.paths[0], panel_size=0)
