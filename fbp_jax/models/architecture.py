"""A vision transformer's sizes and choices, read from the `config.json` of a checkpoint in transformers' layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import flax.linen as nn
from jax import Array

from fbp_jax.core.errors import FbpError
from fbp_jax.models.layers import IMAGENET_MEAN, IMAGENET_STD, exact_gelu, swiglu

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": exact_gelu,
    "gelu_pytorch_tanh": nn.gelu,
    "swiglu": swiglu,
}
# A config.json may leave out any value that equals transformers' default for its kind of model.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"layer_norm_eps": 1e-12},
    "dinov2": {"patch_size": 14, "image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD},
    "siglip": {"hidden_act": "gelu_pytorch_tanh"},
}


@dataclass(frozen=True)
class Architecture:
    """The fields have transformers' names. The last two are from its `preprocessor_config.json`."""

    model_type: str
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    patch_size: int = 16
    image_size: int = 224  # that the position embeddings were learned at
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-6
    qkv_bias: bool = True
    image_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    image_std: tuple[float, ...] = (0.5, 0.5, 0.5)

    @property
    def has_class_token(self) -> bool:
        return self.model_type != "siglip"

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Architecture":
        kind = str(config.get("model_type")).removesuffix("_vision_model")
        if kind not in _DEFAULTS:
            raise FbpError(f"Its architecture is {kind}, and only {', '.join(_DEFAULTS)} can be built from a config.")
        given = {**_DEFAULTS[kind], **config, **config.get("vision_config", {}), "model_type": kind}
        if kind == "dinov2":
            given["intermediate_size"] = int(given.get("hidden_size", cls.hidden_size) * given.get("mlp_ratio", 4))
            if given.get("use_swiglu_ffn"):
                gates = (given["intermediate_size"] * 2 // 3 + 7) // 8 * 8
                given |= {"hidden_act": "swiglu", "intermediate_size": 2 * gates}
        values = {field.name: given[field.name] for field in fields(cls) if field.name in given}
        return cls(**values)
