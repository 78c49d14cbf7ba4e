"""Drawn pictures that show how large a network's activations get. An export thus needs no photo, and keeps none."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fbp_jax.data.drawing import draw_face

_DISCS = 150


def drawn_pictures(count: int, size: int, seed: int) -> np.ndarray:
    """uint8 [count, size, size, 3]: cartoon faces and heaps of discs, in turn."""
    rng = np.random.default_rng(seed)
    return np.stack([np.asarray((_discs if number % 2 else draw_face)(rng, size)) for number in range(count)])


def _discs(rng: np.random.Generator, size: int) -> Image.Image:
    """Ever smaller discs that hide each other have a photo's edges at every scale."""
    picture = Image.new("RGB", (size, size), "grey")
    pen = ImageDraw.Draw(picture)
    for number in range(1, _DISCS):
        centre, radii = rng.uniform(0, size, 2), rng.uniform(0.3, 1, 2) * size / number**0.8
        colour = (rng.uniform(0, 255) + rng.normal(0, 30, 3)).clip(0, 255).astype(int)
        pen.ellipse([*(centre - radii), *(centre + radii)], tuple(colour))
    return picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
