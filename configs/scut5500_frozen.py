"""The paper's denoiser at its full size. Its prior and its encoder read frozen SigLIP 2 features, unlike the paper's.

python train.py --config configs/scut5500_frozen.py --data SCUT-FBP5500_v2
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("scut5500_frozen")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
