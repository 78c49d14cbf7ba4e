"""The image networks, by name. One entry in `BACKBONES` adds another."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from fbp_jax.core.errors import FbpError
from fbp_jax.models import hub, layouts
from fbp_jax.models.architecture import Architecture
from fbp_jax.models.layouts import Layout
from fbp_jax.models.lenet import LeNet
from fbp_jax.models.mobilevit import BlockGroup, MobileViT
from fbp_jax.models.network import ImageNetwork, MapPooling
from fbp_jax.models.resnet import ResNet
from fbp_jax.models.swin import Swin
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
    config: Mapping[str, Any] | None = None  # what `vision_transformer` needs to make this entry again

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
        asdict(full),
    )


_DINOV2 = {"model_type": "dinov2", "image_size": 518}
_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 24}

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
    "swin_tiny": Backbone(
        Swin,
        partial(Swin, first_width=16, depths=(2, 2), heads=(1, 2), window=4),
        "microsoft/swin-tiny-patch4-window7-224",
        (layouts.SWIN_TRANSFORMERS,),
    ),
    "dinov2_small": vision_transformer(
        _DINOV2 | {"hidden_size": 384, "num_attention_heads": 6}, "facebook/dinov2-small"
    ),
    "dinov2_base": vision_transformer(_DINOV2, "facebook/dinov2-base"),
    "siglip_base": vision_transformer({"model_type": "siglip"}, "google/siglip-base-patch16-224"),
    "siglip2_base": vision_transformer({"model_type": "siglip"}, "google/siglip2-base-patch16-224"),
    "siglip2_large": vision_transformer(
        {"model_type": "siglip", "image_size": 256} | _LARGE, "google/siglip2-large-patch16-256"
    ),
    "lenet": Backbone(LeNet),
}


def find_backbone(name: str, config: Mapping[str, Any] | None = None, key: str = "prior.backbone") -> Backbone:
    """The entry of this name, or one for the vision transformer of this hub name, whose `config` may be known.

    `key` is the config key that an error names.
    """
    if name in BACKBONES:
        return BACKBONES[name]
    choices = f"one of {', '.join(BACKBONES)}, or the hub name of a ViT, DINOv2 or SigLIP checkpoint"
    if not hub.NAME.fullmatch(name):
        raise FbpError(f"{key} must be {choices}, not {name!r}.")
    config = config or hub.fetch_config(name)
    try:
        return vision_transformer(config, name)
    except FbpError as error:
        raise FbpError(f"{name} cannot be a backbone: {error}. {key} must be {choices}.") from None
