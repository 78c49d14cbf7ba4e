"""A grid of runs, and the tables and figures that compare them."""

from fbp_jax.analysis.study.runner import run_study

__all__ = ["run_study"]
