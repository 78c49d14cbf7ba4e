import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance
from scipy import ndimage

from fbp_jax.engine.augment import augment, enlarge, jitter, rotate
from fbp_jax.settings.presets import preset

IMAGE = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)


@pytest.mark.parametrize("degrees", [0, 10, -7])
def test_rotation_matches_scipy(degrees):
    expected = ndimage.rotate(IMAGE / 255, degrees, reshape=False, order=1, mode="grid-constant")
    assert_allclose(rotate(IMAGE[None], jnp.deg2rad(jnp.array([degrees])))[0], expected, atol=1e-5)


def test_jitter_matches_pillow():
    image = ImageEnhance.Brightness(Image.fromarray(IMAGE)).enhance(1.15)
    image = ImageEnhance.Color(ImageEnhance.Contrast(image).enhance(0.85)).enhance(1.2)
    assert_allclose(255 * jitter(IMAGE[None] / 255, jnp.array([[1.15], [0.85], [1.2]]))[0], image, atol=3)


def test_the_four_views():
    turned = np.rot90(IMAGE, 2)
    views = enlarge(np.stack([IMAGE] * 4), jnp.arange(4))
    assert_array_equal(views, [IMAGE, turned, np.fliplr(IMAGE), np.fliplr(turned)])


def test_about_half_the_images_are_mirrored():
    settings = preset("scut5500").augment
    settings.degrees = settings.jitter = 0
    images = (255 * augment(np.stack([IMAGE] * 200), jax.random.key(0), settings)).round()
    same, mirrored = ((images == image).all((1, 2, 3)) for image in (IMAGE, np.fliplr(IMAGE)))
    assert (same ^ mirrored).all() and 75 < mirrored.sum() < 125
