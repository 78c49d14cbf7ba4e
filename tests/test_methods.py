"""Every method learns the demo data, and each has what is particular to it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SMALL, finish, start

import fbp_jax
from fbp_jax.data.demo import demo_dataset, demo_truth
from fbp_jax.maths import transition
from fbp_jax.model import build_model
from fbp_jax.models.classifiers import salient_crops
from fbp_jax.parts.interfaces import PriorOutput
from fbp_jax.runs.training import run_training
from fbp_jax.settings.methods import METHODS
from fbp_jax.settings.resolve import resolve

SCALE = demo_dataset().scale
QUICK = {"data.image_size": 32, "prior.epochs": 6, "diffusion.epochs": 12, "diffusion.learning_rate": 0.02}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods")

    @functools.cache
    def run(method):
        few_samples = {"diffusion.samples": 10} if METHODS[method].get("diffusion.sampler") else {}
        config = resolve("demo", method=method, overrides=QUICK | few_samples)
        return run_training(config, folder / method, shared=folder / "shared")

    return run


@pytest.mark.parametrize("method", METHODS)
def test_it_beats_the_majority_class_and_predicts_as_it_evaluated(trained, method):
    run = trained(method)
    assert run.metrics["model"]["accuracy"] > run.metrics["majority_accuracy"] + 0.15
    outputs = run.arrays("outputs")
    made = run.predict(run.dataset.paths[outputs["rows"][:5]])
    assert_allclose([p.score for p in made], outputs["score"][:5], atol=2e-3)
    assert all(p.score_low <= p.score <= p.score_high for p in made)
    assert_array_equal(outputs["score"], outputs["prior_score"])
    assert run.metrics["model"]["coverage"] > 0.75
    assert ("pearson" in run.metrics.get("diffusion", {})) == (method not in ("panel", "classifier"))
    assert ("uncertainty" in run.metrics) == (method in ("card", "diffmic", "cd_loop"))


def test_a_fine_tuned_prior_has_intervals_without_validation_images(tmp_path):
    run = fbp_jax.train("demo", method="classifier", workdir=tmp_path, overrides=QUICK | {"data.val_share": 0})
    assert run.metrics["model"]["coverage"] > 0.8
    assert run.metrics["model"]["interval_width"] < 3


def test_the_frozen_preset_trains_the_papers_denoiser_on_features_alone(tmp_path):
    budget = {"diffusion.width": 32, "diffusion.epochs": 40, "diffusion.learning_rate": 0.01, "batch_size": 32}
    chain = {"diffusion.num_steps": 100, "diffusion.beta_start": 1e-3, "diffusion.beta_end": 0.2}
    overrides = SMALL | budget | chain | {"data.name": "demo"}
    run = fbp_jax.train("scut5500_frozen", workdir=tmp_path, overrides=overrides)
    assert run.weights["final"]["denoiser"]["params"]["encoder"]["dense"]["kernel"].shape == (48, 32)
    assert run.metrics["diffusion"]["accuracy"] > run.metrics["majority_accuracy"] + 0.15
    assert run.metrics["model"]["coverage"] == pytest.approx(0.9, abs=0.08)
    made = run.predict(run.dataset.paths[run.held_out.rows[:4]].tolist())
    assert_allclose([[*p.probabilities.values()] for p in made], run.held_out.probs[:4], atol=0.05)
    with pytest.raises(fbp_jax.FbpError, match="frozen prior's features"):
        fbp_jax.train("demo", workdir=tmp_path / "other", overrides={"diffusion.encoder": "features"})


def test_eval_in_a_new_process_gives_the_same_files(trained):
    folder = trained("fbp_diffusion").folder
    files = {path: path.read_bytes() for path in (folder / "metrics.json", folder / "predictions.csv")}
    for path in files:
        path.unlink()
    printed = finish(start("eval", folder))
    assert {path: path.read_bytes() for path in files} == files
    assert all(row in printed for row in ("Majority class", "Prior alone", "before the matrix", "after the matrix"))


def test_the_ablation_rows_share_what_they_should(trained):
    def same(first, second, part):
        leaves = (jax.tree.leaves(trained(method).weights["final"][part]) for method in (first, second))
        return all(np.array_equal(a, b) for a, b in zip(*leaves, strict=True))

    assert same("fbp_diffusion", "diffusion_mobilevit", "prior")
    assert not same("fbp_diffusion", "diffusion_mobilevit", "denoiser")
    assert same("card", "diffusion", "denoiser")


def test_diffmics_prior_goes_on_learning(trained):
    losses = [record["prior_loss"] for record in trained("diffmic").curves() if record["stage"] == "diffusion"]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])


def test_diffmic_crops_the_most_salient_cells_in_colour():
    images = jax.random.uniform(jax.random.key(0), (1, 224, 224, 3))
    saliency = jnp.zeros((1, 7, 7, 3)).at[0, 2, 5, :2].set(1.0).at[0, 6, 0, 0].set(0.5)  # The third map is constant.
    crops = salient_crops(images, saliency)
    assert crops.shape == (1, 6, 32, 32, 3)
    assert_array_equal(crops[0, :2], [images[0, 64:96, 160:192], images[0, 192:, :32]])


def test_cd_loop_uses_lenet_twice(trained):
    weights = trained("cd_loop").weights["final"]
    networks = weights["prior"]["params"]["backbone"], weights["denoiser"]["params"]["encoder"]["backbone"]
    assert all((576, 200) in [leaf.shape for leaf in jax.tree.leaves(network)] for network in networks)


def test_lra_is_centred_on_zero_and_weights_by_agreement(trained):
    run = trained("lra")
    model, prior = build_model(run.config, SCALE), run.weights["final"]["prior"]
    guide = model.prior.predict(prior, jnp.ones((400, len(prior["centre"]))))
    draw = model.target.training_batch(
        {}, guide, {"candidates": jnp.tile(jnp.array([3] * 8 + [1] * 3), (400, 1))}, jax.random.key(0)
    )
    common = draw.clean[:, 3] == 1
    assert not draw.mean.any() and draw.condition.shape == (400, 5)
    by_backbone = build_model(resolve(run.config, overrides={"prior.embedding": "backbone"}), SCALE).prior
    assert by_backbone.predict(prior, jnp.ones((2, len(prior["centre"])))).condition.shape == (2, 48)
    assert common.mean() == pytest.approx(8 / 11, abs=0.09)
    assert_allclose([draw.weight.sum(), draw.weight[common][0] / draw.weight[~common][0]], [1, 8 / 3], rtol=1e-5)


def test_ddim_starts_at_the_prior_itself():
    mean = jnp.full((2, 5), 0.2)
    assert (
        not build_model(resolve("demo"), SCALE).target.start({}, PriorOutput(*[mean] * 5), jax.random.key(0))[2].any()
    )


def test_a_diverged_sample_falls_back_on_the_prior():
    mean = jnp.tile(jnp.array([0.1, 0.1, 0.6, 0.1, 0.1]), (3, 1))
    samples = jnp.array([[[1.0, 0, 0, 0, 0]], [[1, 2e7, -3e7, 0, 0]], [[jnp.nan, 0, 0, 0, 0]]])
    found = jax.jit(build_model(resolve("demo"), SCALE).target.summarise)({}, PriorOutput(*[mean] * 5), samples)
    assert_array_equal([found.probs.argmax(1), found.diverged], [[0, 2, 2], [0, 1, 1]])


def test_the_papers_denoiser_has_the_specified_size():
    def everything(denoiser):
        label = jnp.zeros((2, 5))
        return denoiser(denoiser.encode(jnp.zeros((2, 32, 32, 3)), False), label, label, jnp.zeros(2, int), False)

    denoiser = build_model(resolve("scut5500"), SCALE).denoiser
    params = jax.eval_shape(lambda: denoiser.init(jax.random.key(0), method=everything))["params"]
    encoder = params.pop("encoder")
    parts = (params, encoder.pop("backbone"), encoder)
    assert [sum(leaf.size for leaf in jax.tree.leaves(part)) for part in parts] == [
        14_587_909,
        11_176_512,
        1_054_720,
    ]


def test_the_encoding_starts_at_one_unless_asked_to_start_as_cards():
    images = jax.random.uniform(jax.random.key(0), (8, 32, 32, 3))

    def encoding(overrides):
        denoiser = build_model(resolve("demo", overrides=overrides), SCALE).denoiser
        return jax.jit(lambda: denoiser.init_with_output(jax.random.key(1), images, True, method="encode")[0])()

    assert_array_equal(encoding({}), 1)
    cards = encoding({"diffusion.identity_init": False})
    assert_allclose([cards.mean(), cards.std()], [0, 1], atol=0.05)


def test_the_matrix_from_votes_recovers_the_planted_noise():
    data = demo_dataset()
    assert_allclose(transition.estimate(data.labels, data.histograms).matrix, demo_truth().transition, atol=0.08)


@pytest.mark.parametrize("method", ["panel", "diffusion"])
def test_the_out_of_fold_matrix_recovers_the_noise_in_single_votes(method, tmp_path):
    settings = {"data.votes_per_image": 1, "correction.estimate": "out_of_fold", "correction.folds": 2}
    overrides = QUICK | settings | {"prior.epochs": 12, "diffusion.encoder": "none" if method == "panel" else "lenet"}
    overrides |= {"diffusion.max_steps": 5, "diffusion.ema": 0.99}
    run = fbp_jax.train("demo", method=method, workdir=tmp_path, overrides=overrides)
    assert np.abs(run.metrics["transition"] - demo_truth().transition).mean() < 0.08
    assert_array_equal(run.dataset.votes, demo_dataset().votes)
    assert (run.training_dataset.votes.sum(1) == 1).all()
