"""The image networks, by name. One entry in `BACKBONES` adds another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from fbp_jax.models import layouts
from fbp_jax.models.dinov2 import DINOv2
from fbp_jax.models.layouts import Layout
from fbp_jax.models.lenet import LeNet
from fbp_jax.models.mobilevit import BlockGroup, MobileViT
from fbp_jax.models.resnet import ResNet
from fbp_jax.models.siglip import SigLIP


@dataclass(frozen=True)
class Backbone:
    """A network from RGB images in [0, 1], [B, H, W, 3], to a feature map [B, h, w, F].

    `full` and `miniature` take a `dtype` and return a module called as `module(images, train)`.
    """

    full: Callable[..., nn.Module]
    miniature: Callable[..., nn.Module] | None = None  # For the demo and tests; it has no pretrained weights.
    hub_name: str | None = None
    layouts: tuple[Layout, ...] = (Layout(),)

    def build(self, *, small: bool = False, dtype: DTypeLike = jnp.float32) -> nn.Module:
        return (self.miniature if small and self.miniature else self.full)(dtype=dtype)


_MINIATURE_DINOV2 = partial(DINOv2, width=48, depth=2, heads=2, position_grid=4)
_MINIATURE_SIGLIP = partial(SigLIP, width=48, depth=2, heads=2, position_grid=4)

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
    "dinov2_small": Backbone(DINOv2, _MINIATURE_DINOV2, "facebook/dinov2-small", (layouts.DINOV2_TRANSFORMERS,)),
    "dinov2_base": Backbone(
        partial(DINOv2, width=768, heads=12),
        _MINIATURE_DINOV2,
        "facebook/dinov2-base",
        (layouts.DINOV2_TRANSFORMERS,),
    ),
    "siglip_base": Backbone(
        SigLIP, _MINIATURE_SIGLIP, "google/siglip-base-patch16-224", (layouts.SIGLIP_TRANSFORMERS,)
    ),
    "siglip2_base": Backbone(
        SigLIP, _MINIATURE_SIGLIP, "google/siglip2-base-patch16-224", (layouts.SIGLIP_TRANSFORMERS,)
    ),
    "lenet": Backbone(LeNet),
}
