"""How the arithmetic is run: the precision of products on accelerators, and the threads of the ridge."""

import logging
import re
import threading

import jax
import jax.numpy as jnp
import pytest
from jobs import Job, fbp
from support import demo_table

from fbp_jax.core import progress
from fbp_jax.maths.diffusion import Schedule
from fbp_jax.models import ops
from fbp_jax.models.denoiser import Denoiser, VelocityDenoiser


@pytest.mark.parametrize("denoiser", [Denoiser(None, 5, 16, 10, jnp.bfloat16), VelocityDenoiser(5, 16, Schedule())])
def test_on_an_accelerator_the_denoisers_float32_products_are_not_rounded(denoiser, monkeypatch):
    monkeypatch.setattr(ops, "on_cpu", lambda: False)
    inputs = (jnp.ones((2, 16)), jnp.ones((2, 5)), jnp.ones((2, 5)), jnp.arange(2), False)
    variables = jax.eval_shape(lambda: denoiser.init(jax.random.key(0), *inputs))
    program = jax.jit(jax.value_and_grad(lambda v: denoiser.apply(v, *inputs).sum())).lower(variables).as_text()
    products = re.findall(r"dot_general.*", program)
    assert sum("f32" in product for product in products) >= 5  # the first and last layers, and their gradients
    assert all(("HIGHEST" in product) == ("f32" in product) for product in products)


def test_the_ridge_announces_itself_and_takes_one_blas_thread(tmp_path):
    spy = """
import threadpoolctl
from fbp_jax.maths.ridge import Ridge
threadpoolctl.threadpool_limits(2)
def report(*_, **__):
    print("threads:", {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"})
    sys.exit()
Ridge.__init__ = report
"""
    table = demo_table(tmp_path / "votes.csv", 40)
    command = ["train", "--config=demo", "--method=panel", "--data", table, "--workdir", tmp_path / "run"]
    printed = Job(spy + fbp(*command)).finish()
    assert "prior: fitting a ridge to" in printed and "threads: {1}" in printed


def test_long_work_keeps_saying_that_it_goes_on(monkeypatch):
    lines, reminded = [], threading.Event()

    def record(text, *values):
        lines.append(text % values)
        if len(lines) > 1:
            reminded.set()

    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(logging.getLogger("fbp_jax"), "info", record)
    with progress.working("Fitting"):
        reminded.wait(60)
    assert lines[0] == "Fitting" and re.fullmatch(r"Fitting, \d+ s so far", lines[1])
