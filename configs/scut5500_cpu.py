"""The paper's method cut to a laptop, with a pretrained ResNet18 as its prior.

python train.py --config configs/scut5500_cpu.py --data SCUT-FBP5500_v2
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("scut5500_cpu")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
