"""The paper's recipe on SCUT-FBP5500.

python train.py --config configs/scut5500.py --data SCUT-FBP5500_v2
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("scut5500")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
