"""The readers behind `fbp_jax.data.read`, one job a module."""
