"""The paper's recipe on SCUT-FBP, whose training part is enlarged fourfold.

python train.py --config configs/scut500.py --data SCUT-FBP
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("scut500")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
