"""The paper's recipe on SCUT-FBP5500. Edit any value; docs/config.md lists every key.

python train.py --config configs/scut5500.py --data SCUT-FBP5500_v2
"""

from ml_collections import ConfigDict

from fbp_jax.settings.presets import preset

# Those marked CARD are not in the paper, which takes what it does not list from CARD.
PAPER = {
    "batch_size": 16,
    "data.test_share": 0.2,
    "data.image_size": 224,
    "augment.flip": True,
    "augment.degrees": 10.0,
    "augment.jitter": 0.2,  # The paper gives no strength.
    # Stage 1: the prior, fine-tuned from ImageNet's weights
    "prior.backbone": "mobilevit_xs",
    "prior.epochs": 11,
    "prior.optimizer": "amsgrad",  # CARD's variant of Adam
    "prior.learning_rate": 1e-4,
    "prior.schedule": "constant",
    # Stage 2: the transition matrix
    "correction.estimate": "in_sample",
    "correction.in_loss": True,
    "correction.at_inference": "always",
    # Stage 3: the denoiser
    "diffusion.num_steps": 1000,
    "diffusion.beta_start": 1e-4,
    "diffusion.beta_end": 0.02,
    "diffusion.encoder": "resnet18",
    "diffusion.width": 2048,
    "diffusion.loss": "harmonic",
    "diffusion.epochs": 100,
    "diffusion.eval_every": 10,
    "diffusion.optimizer": "adam",
    "diffusion.learning_rate": 1e-4,
    "diffusion.warmup_share": 0.04,  # CARD
    "diffusion.clip_norm": 1.0,  # CARD
    # Neither of these is in the paper or CARD. Without the first, training collapses: see docs/methods.md.
    "diffusion.identity_init": True,
    "diffusion.precise_norm": True,
    # Prediction
    "diffusion.sampler": "ddim",
    "diffusion.sampling_steps": 10,
    "diffusion.temperature": 1.0,
}


def get_config() -> ConfigDict:
    config = preset("scut5500", PAPER)
    return config
