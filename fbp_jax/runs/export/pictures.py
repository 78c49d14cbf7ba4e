"""A few pictures, to see how large a network's activations get and to check an export on."""

import logging

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Photo
from fbp_jax.data.drawing import draw_face
from fbp_jax.data.images.framing import frame
from fbp_jax.data.images.photos import open_photo
from fbp_jax.data.splits import FINAL, spaced
from fbp_jax.runs.run import Run

log = logging.getLogger("fbp_jax")

_DISCS = 150


def examples(run: Run, count: int) -> tuple[list[Photo], np.ndarray]:
    """Some of the run's training photos, or drawn ones if those are gone, and the pixels that its network gets."""
    size, part = run.config.data.image_size, run.traits[0]

    def with_pixels(photos: list[Photo]) -> tuple[list[Photo], np.ndarray]:
        return photos, np.stack([frame(open_photo(photo), size, run.framing).pixels for photo in photos])

    try:
        return with_pixels(part.dataset.paths[spaced(part.splits[FINAL].known, count)].tolist())
    except FbpError:
        log.info("The run's photos are not here, so drawn pictures stand in for them.")
        return with_pixels([*drawn_pictures(count, size, seed=0)])


def drawn_pictures(count: int, size: int, seed: int) -> np.ndarray:
    """uint8 [count, size, size, 3]: cartoon faces, then as many heaps of discs."""
    rng = np.random.default_rng(seed)
    return np.stack([np.asarray((draw_face if 2 * number < count else _discs)(rng, size)) for number in range(count)])


def _discs(rng: np.random.Generator, size: int) -> Image.Image:
    """Ever smaller discs that hide each other have a photo's edges at every scale."""
    picture = Image.new("RGB", (size, size), "grey")
    pen = ImageDraw.Draw(picture)
    for number in range(1, _DISCS):
        centre, radii = rng.uniform(0, size, 2), rng.uniform(0.3, 1, 2) * size / number**0.8
        colour = (rng.uniform(0, 255) + rng.normal(0, 30, 3)).clip(0, 255).astype(int)
        pen.ellipse([*(centre - radii), *(centre + radii)], tuple(colour))
    return picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
