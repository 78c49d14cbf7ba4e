"""Config keys, methods and presets. Nothing here imports JAX, so that commands start at once."""
