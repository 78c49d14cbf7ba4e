"""A vision transformer's sizes and choices, read from the `config.json` of a checkpoint in transformers' layout."""

from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, fields
from typing import Any

from jax import Array

from fbp_jax.core.errors import FbpError
from fbp_jax.models.layers import IMAGENET_MEAN, IMAGENET_STD, exact_gelu, swiglu, tanh_gelu

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": exact_gelu,
    "gelu_pytorch_tanh": tanh_gelu,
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
        """From the contents of a `config.json`, or from an `Architecture`'s own fields."""
        # timm's configs name the network under "architecture".
        kind = str(config.get("model_type") or config.get("architecture", "not stated")).removesuffix("_vision_model")
        if kind not in _DEFAULTS:
            raise FbpError(f"its architecture is {kind}, and not ViT, DINOv2 or SigLIP in transformers' layout")
        given = {**_DEFAULTS[kind], **config, **(config.get("vision_config") or {}), "model_type": kind}
        values = {field.name: _checked(field, given.get(field.name, field.default)) for field in fields(cls)}
        if kind == "dinov2" and "intermediate_size" not in given:
            hidden = int(values["hidden_size"] * given.get("mlp_ratio", 4))
            values["intermediate_size"] = hidden
            if given.get("use_swiglu_ffn"):  # Two thirds as wide, rounded up to a multiple of 8, and as many gates.
                values |= {"hidden_act": "swiglu", "intermediate_size": 2 * ((hidden * 2 // 3 + 7) // 8 * 8)}
        return cls(**values)


def _checked(field: Field, value: Any) -> Any:
    """The value, if it is of the field's kind and the transformer can be built with it."""
    value = tuple(value) if isinstance(value, list) else value
    if field.name == "hidden_act":
        valid = value in tuple(ACTIVATIONS)
    elif field.name in ("image_mean", "image_std"):
        valid = isinstance(value, tuple) and len(value) == 3
    else:
        valid = type(value) is field.type and (field.type is not int or value > 0)
    if not valid:
        raise FbpError(f"its {field.name} is {value!r}, which is not supported")
    return value
