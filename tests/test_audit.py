import csv
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from run_editing import copy_run, edit_json, rewrite_run, single_votes
from sklearn.metrics import roc_auc_score
from support import labelled

import fbp_jax
from fbp_jax.analysis import audit
from fbp_jax.core.dataset import Ratings, Scale
from fbp_jax.data.demo import RATER_BIAS, demo_truth
from fbp_jax.data.thinning import thin_votes
from fbp_jax.maths import raters
from fbp_jax.settings.resolve import resolve


@pytest.fixture
def run(panel_run, tmp_path):
    return copy_run(panel_run, tmp_path / "run")


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def audited(votes, score):
    """The audit of these counts of votes, whose classes and predicted `score` count from 0."""
    classes = votes.shape[1]
    data = labelled(votes.argmax(1), classes, votes=votes, scores=1 + votes @ range(classes) / votes.sum(1))
    arrays = {"rows": np.arange(len(votes)), "score": score + 1.0}
    config = resolve("demo", method="panel")
    return audit.Audit(SimpleNamespace(arrays=lambda _: arrays, training_dataset=data, trait="", config=config))


def simulated_panel(images, votes, error=0.3, noise=0.6):
    """Votes on five classes, and a score."""
    rng = np.random.default_rng(0)
    score = rng.normal(2, 0.7, images)
    position = score + rng.normal(0, error, images)
    cast = (position[:, None] + rng.normal(0, noise, (images, votes))).round().clip(0, 4)[..., None] == range(5)
    return cast.sum(1).astype(float), score


@pytest.mark.parametrize("shares", [(0.02, 0.2, 0.5, 0.25, 0.03), (0.3, 0.35, 0.03, 0.2, 0.12), (0.95, 0.05)])
def test_planted_errors_come_first_and_the_rare_class_does_not(shares):
    rng, classes = np.random.default_rng(1), len(shares)
    truth = rng.choice(classes, 2000, p=shares)
    signal, planted = truth + rng.normal(0, 0.3, 2000), rng.random(2000) < 0.1
    labels = np.where(planted, (truth + rng.integers(1, classes, 2000)) % classes, truth)
    flagged = audited(np.eye(classes)[labels], regressed(labels, signal)).order[: planted.sum()]
    sound_and_rare = np.flatnonzero(~planted & (labels == np.argmin(shares)))
    assert planted[flagged].mean() > 0.7
    assert np.isin(sound_and_rare, flagged).mean() < 0.25


def regressed(labels, signal):
    return np.polyval(np.polyfit(signal, labels, 1), signal)


@pytest.mark.parametrize(("votes", "error"), [(1, 0.35), (5, 0.2), (5, 0.8), (40, 0.3)])
def test_ordinary_noise_is_no_surprise_whatever_the_number_of_votes(votes, error):
    found = audited(*simulated_panel(600, votes, error))
    assert found.surprise.std() == pytest.approx(1, abs=0.15)
    assert (found.doubt > 0.5).mean() < 0.03


def test_a_class_too_rare_to_be_predicted_is_marked_as_thin():
    rng = np.random.default_rng(2)
    labels = rng.choice(5, 3000, p=(0.01, 0.18, 0.6, 0.2, 0.01))
    rows = audited(np.eye(5)[labels], labels + rng.normal(0, 0.7, 3000)).rows()
    notes = {(row["label"], row["note"]) for row in rows}
    assert notes == {("1", "thin class"), ("2", ""), ("3", ""), ("4", ""), ("5", "thin class")}


def test_agreeing_votes_surprise_more_and_outweigh_the_predictor():
    cast, score = simulated_panel(500, 3)
    cast[:4], score[:4] = np.outer([1, 2, 6, 60], [0, 0, 0, 1, 0]), 1.5
    found = audited(cast, score)
    assert (np.diff(found.surprise[:4]) > 0).all() and found.order[0] == 3
    assert (np.diff(found.chances[:4, 3]) > 0).all()
    assert found.chances[0, 3] < 0.5 and found.chances[3, 3] > 0.99


def test_a_split_panel_whose_mean_was_predicted_is_not_doubted():
    cast, score = simulated_panel(500, 60)
    cast[0], score[0] = [30, 0, 0, 0, 30], 2
    assert 0 in audited(cast, score).order[-50:]


@pytest.mark.parametrize("seed", range(6))
def test_chances_are_probabilities_for_odd_data(seed):
    rng = np.random.default_rng(seed)
    classes = (2, 11, 5)[seed % 3]
    votes = rng.multinomial(rng.integers(1, (2, 400)[seed % 2], 12), rng.dirichlet(np.full(classes, 0.2)))
    found = audited(votes, (np.ones(12), votes.argmax(1), rng.normal(size=12))[seed // 2])
    assert (found.chances >= 0).all() and ((found.doubt >= 0) & (found.doubt <= 1)).all()
    np.testing.assert_allclose(found.chances.sum(1), 1, atol=1e-5)


def test_the_file_ranks_every_training_label_and_changes_nothing(run):
    before = {path: path.read_bytes() for path in run.folder.iterdir()}
    text = audit.write(run, run.folder.parent / "a.csv")
    rows, data = read(run.folder.parent / "a.csv"), run.dataset
    place = {file: row for row, file in enumerate(data.files)}
    order, ranked = [place[row["file"]] for row in rows], [float(row["doubt"]) for row in rows]
    assert sorted(order) == run.splits["final"].known.tolist()
    assert ranked == sorted(ranked, reverse=True)
    assert [row["label"] for row in rows] == [data.scale.names[label] for label in data.labels[order]]
    truth = demo_truth().classes[order]
    assert np.mean([int(row["suggested"]) - 1 for row in rows] == truth) > np.mean(data.labels[order] == truth)
    assert rows[0]["file"] in text and "--method panel" not in text
    assert before == {path: path.read_bytes() for path in run.folder.iterdir()}


def test_images_with_another_images_votes_come_first(run):
    data, known = run.dataset, run.splits["final"].known
    by_score = known[np.argsort(data.scores[known])]
    low, high = by_score[: len(known) // 5 : 10], by_score[::-1][: len(known) // 5 : 10]
    source = np.arange(len(data))
    source[low], source[high] = high, low
    dataclasses.replace(data.take(source), files=data.files).save(run.folder / "dataset.npz")
    found = audit.Audit(fbp_jax.load(run.folder))
    assert roc_auc_score(np.isin(found.rows_in_run, [low, high]), found.doubt) > 0.95


def test_a_thinned_run_is_audited_on_the_votes_that_it_saw(run):
    thinned = thin_votes(run.dataset, 1, seed=0)
    thinned.save(run.folder / "thinned.npz")
    edit_json(run.folder / "run.json", lambda record: record["config"]["data"].update(votes_per_image=1))
    edit_json(run.folder / "run.json", lambda record: record["config"]["prior"].update(kind="classifier"))
    text = audit.write(fbp_jax.load(run.folder), run.folder / "a.csv")
    assert {row["votes"] for row in read(run.folder / "a.csv")} == {"1"}
    assert "before its fine-tuning" in text and "--method panel" in text
    assert sum(int(row["votes"]) for row in read(run.folder / "a-raters.csv")) == len(run.splits["final"].known)


@pytest.mark.parametrize("alone", [False, True])
def test_planted_rater_biases_are_found(run, alone):
    if alone:
        cast = run.dataset.ratings
        kept = np.random.default_rng(0).permutation(len(cast.image))
        kept = kept[np.unique(cast.image[kept], return_index=True)[1]]
        single = Ratings(cast.image[kept], cast.rater[kept], cast.value[kept])
        dataclasses.replace(run.dataset, ratings=single).save(run.folder / "dataset.npz")
    found = audit.Audit(fbp_jax.load(run.folder)).raters
    assert {row["rater"] for row in found[:2]} == {"rater03", "rater07"}
    for row in found:
        assert row["bias_margin"] < 0.2  # two standard errors
        assert row["bias"] == pytest.approx(RATER_BIAS[row["rater"]], abs=2 * row["bias_margin"] if alone else 0.15)
        assert row["against_model"] == row["votes"] * alone


def test_rater_figures_by_hand():
    # Rater a saw image 0 twice, and was alone on images 2 and 3, of which only the first has a prediction.
    cast = Ratings(np.array([0, 0, 0, 1, 1, 2, 3]), np.array([*"aababaa"]), np.array([3.0, 2, 1, 2, 2, 3, 1]))
    a, b = raters.compare_raters(cast, Scale(("1", "2", "3"), (1, 2, 3)), np.array([9, 9, 2.8, np.nan]))
    assert (a["votes"], a["against_model"], a["agreement"]) == (4, 1, 0.5)
    assert a["bias"] == pytest.approx((2 + 1 + 0 + 0.2) / 4)
    assert a["correlation"] == pytest.approx(np.corrcoef([3, 2, 2, 3], [1, 1, 2, 2.8])[0, 1])
    assert (b["bias"], b["correlation"]) == (-0.75, None)
    assert b["bias_margin"] > max(a["bias_margin"], 0.75)  # Two votes prove no bias.


def test_an_unrelated_file_beside_the_audit_is_kept(run, tmp_path):
    (tmp_path / "a-raters.csv").write_text("rater,age\nx,31\n")
    for _ in range(2):
        assert "a-raters-2.csv" in audit.write(run, tmp_path / "a.csv")
    assert (tmp_path / "a-raters.csv").read_text() == "rater,age\nx,31\n"
    assert len(read(tmp_path / "a-raters-2.csv")) == len(RATER_BIAS)


def test_names_stay_text_in_a_spreadsheet_and_in_the_terminal(run, tmp_path):
    labels, rows = np.arange(20) % 2, np.arange(20)
    files = np.array([f'=1+{row},"\x1b[2J{{x}}.jpg' for row in rows])
    cast = Ratings(rows, np.full(20, "@rater"), labels + 1.0)
    data = single_votes(labels, ["-low", "+high"], files=files, ratings=cast)
    text = audit.write(rewrite_run(run, data, labels + 1.0, held_out=0), tmp_path / "a.csv")
    written = read(tmp_path / "a.csv")
    assert {row["file"] for row in written} == {f"'{file}" for file in files}
    assert {row["suggested"] for row in written} == {"'-low", "'+high"}
    assert read(tmp_path / "a-raters.csv")[0]["rater"] == "'@rater"
    assert "\x1b" not in text
