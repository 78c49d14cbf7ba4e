"""The best recipe: the panel method on frozen SigLIP 2 large.

python train.py --config configs/scut5500_best.py --data SCUT-FBP5500_v2 --config.data.fold=1
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("scut5500_best")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
