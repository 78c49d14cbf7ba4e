"""The paper's recipe on the women of CelebA.

python train.py --config configs/celeba.py --data celeba
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset


def get_config() -> ConfigDict:
    config = preset("celeba")
    # Change keys here, such as `config.seed = 1`; docs/config.md lists them.
    return config
