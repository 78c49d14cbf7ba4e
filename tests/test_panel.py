"""The default recipe on tables of several kinds."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import DENOISER, SMALL, demo_table, read_csv

import fbp_jax
from fbp_jax.analysis.audit import Audit
from fbp_jax.apps.cli import main
from fbp_jax.data.demo import demo_dataset
from fbp_jax.maths.calibration import interval_scores
from fbp_jax.runs import evaluation
from fbp_jax.runs import training as pipeline
from fbp_jax.runs.evaluation import evaluate


@pytest.mark.parametrize("fixture", ["panel_run", "denoiser_run"])
def test_intervals_and_probabilities_are_calibrated(fixture, request):
    run = request.getfixturevalue(fixture)
    figures = run.metrics
    # Both the images that set the interval and those that test it are samples.
    error = np.sqrt(0.9 * 0.1 * (1 / len(run.splits["final"].known) + 1 / figures["images"]))
    assert abs(figures["model"]["coverage"] - 0.9) < 3 * error
    assert figures["model"]["ece"] < 0.1
    assert figures["model"]["log_loss"] < figures["prior"]["log_loss"] + 0.02
    assert figures["model"]["interval_score"] < 1.02 * figures["prior"]["interval_score"]


def test_a_run_on_two_backbones_predicts_as_it_evaluated(tmp_path):
    table = demo_table(tmp_path / "votes.csv", 200)
    overrides = SMALL | {"data.split": "random", "prior.second_backbone": "dinov2_small"}
    run = fbp_jax.train("scut5500_best", data=table, workdir=tmp_path / "run", overrides=overrides)
    assert len(run.weights["final"]["prior"]["mean"]) == (1 + 2) * 48 + 2 * (1 + 4) * 48
    outputs = run.arrays("outputs")
    sizes = run.dataset.panel_sizes[outputs["rows"]]  # Each interval was for the image's own number of votes.
    for size in np.unique(sizes):
        made = run.predict(run.dataset.paths[outputs["rows"][sizes == size]], panel_size=size)
        expected = np.c_[outputs["score"], outputs["low"]][sizes == size]
        assert_allclose([(p.score, p.score_low) for p in made], expected, atol=5e-3)
    assert run.metrics["model"]["pearson"] > 0.6
    assert "frozen siglip2_large and dinov2_small features" in Audit(run).predictor


def test_photos_that_are_hard_to_score_get_wider_intervals(tmp_path, monkeypatch):
    rng, data = np.random.default_rng(0), demo_dataset().take(np.arange(1000))
    features = rng.normal(size=(1000, 60)).astype(np.float16)
    hard = features[:, 1] > 0
    features[:, 1:15], features[:, 15:30] = hard[:, None], features[:, :1]
    means = 50 + 10 * features[:, 0].astype(float) + np.where(hard, 6, 2) * rng.normal(size=1000)
    (tmp_path / "t.csv").write_text("photo,mean\n" + "".join(map("{},{:.2f}\n".format, data.paths, means)))
    for module in (pipeline, evaluation):
        monkeypatch.setattr(module, "cached_features", lambda *_: features)
    run = fbp_jax.train(data=tmp_path / "t.csv", workdir=tmp_path / "run", overrides=SMALL | {"data.fold": 1})
    outputs = run.arrays("outputs")
    widths, hard = outputs["high"] - outputs["low"], hard[outputs["rows"]]
    assert widths[hard].mean() > 1.7 * widths[~hard].mean()
    errors = run.dataset.scores[outputs["rows"]] - outputs["score"]
    one_width = interval_scores(*np.quantile(errors, [0.05, 0.95]), errors).mean()
    assert run.metrics["model"]["interval_score"] < 0.95 * one_width


def test_a_small_set_of_slider_means_is_cross_validated(tmp_path):
    data = demo_dataset().take(np.arange(150))
    means = 20 * data.scores - 9.5
    lines = [f"{path},{mean:.2f}\n" for path, mean in zip(data.paths, means, strict=True)]
    (tmp_path / "means.csv").write_text("photo,mean\n" + "".join(lines))
    run = fbp_jax.train(data=tmp_path / "means.csv", workdir=tmp_path / "run", overrides=SMALL)
    rows = read_csv(run.folder / "predictions.csv")
    assert run.metrics["evaluated_on"] == "cross_validation"
    assert sorted(row["file"] for row in rows) == sorted(data.paths)
    assert run.metrics["model"]["pearson"] > 0.6 and 0.8 < run.metrics["model"]["coverage"] < 0.97
    assert np.mean([float(row["score"]) for row in rows]) == pytest.approx(means.mean(), abs=2)
    assert len(run.splits["final"].known) == 150

    # New photos whose means span less of the slider, and the run's own table after a move.
    others = demo_dataset().take(np.arange(150, 300))
    lines = [f"{path},{5 * mean + 30:.2f}\n" for path, mean in zip(others.paths, others.scores, strict=True)]
    (tmp_path / "new.csv").write_text("photo,mean\n" + "".join(lines))
    assert evaluate(run, str(tmp_path / "new.csv"))["model"]["pearson"] > 0.6
    assert evaluate(run, str((tmp_path / "means.csv").rename(tmp_path / "moved.csv"))) == run.metrics


@pytest.mark.parametrize("overrides", [SMALL, SMALL | DENOISER], ids=["default", "denoiser"])
def test_test_ratings_never_reach_the_model(tmp_path, overrides):
    data, made = demo_dataset().take(np.arange(120)), []
    held = np.arange(120) >= 100
    for name, labels in (("true", data.labels), ("wrong", np.where(held, 4 - data.labels, data.labels))):
        lines = [f"{p},{k + 1},{'test' if h else 'train'}\n" for p, k, h in zip(data.paths, labels, held, strict=True)]
        (tmp_path / f"{name}.csv").write_text("image,label,split\n" + "".join(lines))
        run = fbp_jax.train(data=tmp_path / f"{name}.csv", workdir=tmp_path / name, overrides=overrides)
        made.append([row | {"label": "", "mean_rating": ""} for row in read_csv(run.folder / "predictions.csv")])
    assert made[0] == made[1]


def test_a_final_model_has_no_figures_but_predicts(tmp_path):
    table = demo_table(tmp_path / "votes.csv", 120)
    run = fbp_jax.train(data=table, workdir=tmp_path / "run", overrides=SMALL | {"data.test_share": 0})
    assert "model" not in run.metrics
    assert 1 <= run.predict(run.dataset.paths[0])[0].score <= 5


def test_eval_on_other_data_leaves_out_training_images_and_the_runs_own_files(panel_run, tmp_path, capsys):
    folder = shutil.copytree(panel_run.folder, tmp_path / "run")
    before = (folder / "metrics.json").read_bytes()
    assert main(["eval", str(folder), "--data", str(demo_table(tmp_path / "other.csv", 100))]) == 0
    scored = {row["file"] for row in read_csv(next(folder.glob("evaluations/other-*/predictions.csv")))}
    unseen = set(panel_run.dataset.paths[np.intersect1d(panel_run.splits["final"].test, range(100))])
    assert scored <= unseen and len(scored) > len(unseen) - 3  # Two drawn faces can be near copies.
    assert f"Left out {100 - len(scored)} images" in capsys.readouterr().err
    assert (folder / "metrics.json").read_bytes() == before
