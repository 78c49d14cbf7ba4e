"""The paper's recipe on LSAFBD.

python train.py --config configs/lsafbd.py --data LSAFBD
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("lsafbd")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
