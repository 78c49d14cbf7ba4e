"""The paper's method with miniature networks, on drawn faces. It downloads nothing.

python train.py --config configs/demo.py
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("demo")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
