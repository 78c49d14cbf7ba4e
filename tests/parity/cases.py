"""Seeded checkpoints and images, shared by the live parity check and the tests that replay it."""

import zlib
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import save_file

from fbp_jax.models import layouts
from fbp_jax.models.backbones import find_backbone, vision_transformer
from fbp_jax.models.weights import torch_shapes, variable_shapes

STORED = Path(__file__).with_name("outputs.npz")
TOLERANCE = 1e-4
SIDES = (224, 256)
_TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 128}
# The contents of config.json for small transformers, with the choices that the built-in ones do not make.
CONFIGS = {
    "vit": _TINY | {"model_type": "vit", "intermediate_size": 40, "patch_size": 32, "qkv_bias": False},
    "dinov2_swiglu": _TINY | {"model_type": "dinov2", "use_swiglu_ffn": True, "mlp_ratio": 3},
}
CONFIGURED = {name: vision_transformer(config) for name, config in CONFIGS.items()}
CASES = {
    "mobilevit_timm": ("mobilevit_xs", layouts.MOBILEVIT_TIMM),
    "mobilevit_transformers": ("mobilevit_xs", layouts.MOBILEVIT_TRANSFORMERS),
    "resnet18": ("resnet18", layouts.RESNET_TIMM),
    "swin_tiny": ("swin_tiny", layouts.SWIN_TRANSFORMERS),
    "dinov2_small": ("dinov2_small", layouts.DINOV2_TRANSFORMERS),
    "siglip2_base": ("siglip2_base", layouts.VISION_TRANSFORMERS["siglip"][0]),
    "vit": ("vit", layouts.VIT_TRANSFORMERS),
    "dinov2_swiglu": ("dinov2_swiglu", layouts.DINOV2_SWIGLU),
}


def seeded_tensor(key, shape, gain):
    """Values that depend on the key alone, scaled so that the image still matters at the last layer."""
    noise = np.random.default_rng(zlib.crc32(key.encode())).random(shape, np.float32) * 2 - 1
    if len(shape) in (2, 4):
        return noise * np.float32(np.sqrt(3 * gain / np.prod(shape[1:])))
    if key.endswith(("running_var", "weight", "lambda1")):
        return 1 + 0.5 * noise
    return 0.2 * noise


def seeded_checkpoint(backbone, layout):
    shapes = torch_shapes(variable_shapes(backbone), layout)
    gain = 1.5 if backbone == "mobilevit_xs" else 0.8  # SiLU halves small signals; residual sums grow them.
    return {key: seeded_tensor(key, shape, gain) for key, shape in shapes.items()}


def save(tensors, folder):
    save_file(tensors, folder / "model.safetensors")
    return str(folder)


def seeded_image(backbone, side):
    """[1, side, side, 3], with detail at two scales. DINOv2 gets the multiple of 14 below `side`."""
    rng = np.random.default_rng(side)
    coarse = rng.random((1, side // 16, side // 16, 3), np.float32).repeat(16, axis=1).repeat(16, axis=2)
    image = 0.7 * coarse + 0.3 * rng.random(coarse.shape, np.float32)
    side -= side % 14 if backbone.startswith("dinov2") else 0
    return image[:, :side, :side]


def forward(backbone):
    """A compiled function from variables and images to the feature map. SigLIP's gets its embedding added."""
    module = find_backbone(backbone).build()

    @jax.jit
    def apply(variables, images):
        with jax.default_matmul_precision("highest"):
            if "siglip" in backbone:
                last = (module.architecture.num_hidden_layers,)
                (embedding,), (feature_map,) = module.apply(variables, images, last, method="describe")
                return feature_map + embedding[:, None, None]
            return module.apply(variables, images, False)

    return apply


def sample(features):
    """A fixed choice of 1,024 values, small enough to store."""
    flat = np.asarray(features).ravel()
    return flat[np.random.default_rng(0).choice(flat.size, 1024, replace=False)]
