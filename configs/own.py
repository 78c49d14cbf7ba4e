"""The default recipe for one's own ratings: the panel method on framed faces.

python train.py --config configs/own.py --data ratings.csv
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("own")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
