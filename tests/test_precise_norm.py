"""BatchNorm's statistics, measured again after training."""

import jax
import numpy as np
from numpy.testing import assert_array_equal
from support import SMALL

import fbp_jax
from fbp_jax.engine.loop import Stage
from fbp_jax.engine.precise_norm import precise_statistics
from fbp_jax.models.layers import BatchNorm


def test_the_statistics_are_the_populations_and_far_steadier_than_the_running_ones():
    values = np.random.default_rng(0).normal(3, 2, (4000, 200)).astype(np.float32)
    norm = BatchNorm(train=True)
    variables = norm.init(jax.random.key(0), jax.numpy.asarray(values[:16]))

    def step(statistics, fixed, batch, key):
        return norm.apply(fixed | {"batch_stats": statistics}, batch["x"], mutable=True)[1]["batch_stats"], {}

    running = variables["batch_stats"]
    for batch in values[:1600].reshape(100, 16, -1):
        running, _ = step(running, variables, {"x": jax.numpy.asarray(batch)}, None)
    stage = Stage("norm", None, step, variables, 500, 16, np.arange(4000), {"x": values})
    precise = precise_statistics(stage, jax.tree.map(np.array, running), seed=0)

    def error(statistics):
        return np.sqrt(np.mean((statistics["mean"] - values.mean(0)) ** 2))

    assert error(running) > 0.08  # 2 / sqrt(16 * 19) is expected, at a momentum of 0.9
    assert error(precise) < 0.02
    assert abs(precise["var"].mean() - 4 * 15 / 16) < 0.05


def test_only_the_denoisers_statistics_change(tmp_path):
    short = SMALL | {"prior.epochs": 1, "diffusion.epochs": 2, "diffusion.encoder": "lenet", "diffusion.ema": 0.9}
    plain, precise = (
        fbp_jax.train("demo", workdir=tmp_path / str(on), overrides=short | {"diffusion.precise_norm": on})
        for on in (False, True)
    )
    plain, precise = plain.weights["final"], precise.weights["final"]
    jax.tree.map(assert_array_equal, plain["prior"], precise["prior"])
    jax.tree.map(assert_array_equal, plain["denoiser"]["params"], precise["denoiser"]["params"])
    same = jax.tree.map(np.array_equal, plain["denoiser"]["batch_stats"], precise["denoiser"]["batch_stats"])
    assert not any(jax.tree.leaves(same))
