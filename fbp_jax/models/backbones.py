"""The image networks, by name. One entry in `BACKBONES` adds another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from fbp_jax.models import layouts
from fbp_jax.models.architecture import Architecture
from fbp_jax.models.layouts import Layout
from fbp_jax.models.lenet import LeNet
from fbp_jax.models.mobilevit import BlockGroup, MobileViT
from fbp_jax.models.network import ImageNetwork, MapPooling
from fbp_jax.models.resnet import ResNet
from fbp_jax.models.vit import VisionTransformer


@dataclass(frozen=True)
class Backbone:
    """A network from RGB images in [0, 1], [B, H, W, 3], to a feature map [B, h, w, F].

    `full` and `miniature` take a `dtype` and return a module called as `module(images, train)`. It may be a
    whole `ImageNetwork`; if it is not, its features are pooled from its map.
    """

    full: Callable[..., nn.Module]
    miniature: Callable[..., nn.Module] | None = None  # For the demo and tests; it has no pretrained weights.
    hub_name: str | None = None
    layouts: tuple[Layout, ...] = (Layout(),)

    def build(self, *, small: bool = False, dtype: DTypeLike = jnp.float32) -> ImageNetwork:
        module: Any = (self.miniature if small and self.miniature else self.full)(dtype=dtype)
        return module if hasattr(module, "pooled_features") else MapPooling(module)


def vision_transformer(config: Mapping[str, Any], hub_name: str | None = None) -> Backbone:
    """The entry for a ViT, DINOv2 or SigLIP checkpoint whose `config.json` has these contents."""
    full = Architecture.from_config(config)
    miniature = replace(
        full,
        hidden_size=48,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=4 * full.patch_size,
    )
    return Backbone(
        partial(VisionTransformer, full),
        partial(VisionTransformer, miniature),
        hub_name,
        layouts.VISION_TRANSFORMERS[full.model_type],
    )


_DINOV2 = {"model_type": "dinov2", "image_size": 518}

BACKBONES: dict[str, Backbone] = {
    "mobilevit_xs": Backbone(
        MobileViT,
        partial(
            MobileViT,
            stem=16,
            groups=(BlockGroup(16, stride=2), BlockGroup(32, stride=2, token_width=32, depth=1)),
            features=64,
            expansion=2,
            heads=2,
        ),
        "timm/mobilevit_xs.cvnets_in1k",
        (layouts.MOBILEVIT_TIMM, layouts.MOBILEVIT_TRANSFORMERS),
    ),
    "resnet18": Backbone(
        ResNet, partial(ResNet, widths=(16, 32), blocks=1), "timm/resnet18.a1_in1k", (layouts.RESNET_TIMM,)
    ),
    "dinov2_small": vision_transformer(
        _DINOV2 | {"hidden_size": 384, "num_attention_heads": 6}, "facebook/dinov2-small"
    ),
    "dinov2_base": vision_transformer(_DINOV2, "facebook/dinov2-base"),
    "siglip_base": vision_transformer({"model_type": "siglip"}, "google/siglip-base-patch16-224"),
    "siglip2_base": vision_transformer({"model_type": "siglip"}, "google/siglip2-base-patch16-224"),
    "lenet": Backbone(LeNet),
}
