"""Networks that serve as a trained prior. Each maps images to `Logits`."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange

from fbp_jax.models.layers import Dense
from fbp_jax.models.network import ImageNetwork

_CROPS = 6
_ATTENTION_WIDTH = 128


class Logits(NamedTuple):
    joint: jax.Array  # [B, K]
    embedding: jax.Array  # [B, F] pooled features
    streams: tuple[jax.Array, ...] = ()  # [B, K] each, where `joint` is the mean of several


class Classifier(nn.Module):
    backbone: ImageNetwork
    classes: int

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> Logits:
        embedding = self.backbone(images, train).mean((1, 2))
        return Logits(Dense(self.classes, name="head")(embedding), embedding)


def salient_crops(images: jax.Array, saliency: jax.Array, count: int = _CROPS) -> jax.Array:
    """[B, count, c, c, 3] the cells of the images where the class maps [B, h, w, K], each rescaled, are highest."""
    batch, rows, columns, _ = saliency.shape
    low, high = saliency.min((1, 2), keepdims=True), saliency.max((1, 2), keepdims=True)
    heat = ((saliency - low) / (high - low + 1e-8)).sum(-1).reshape(batch, -1)
    chosen = jax.lax.top_k(heat, min(count, rows * columns))[1]
    side = -(-images.shape[1] // rows)
    images = jax.image.resize(images, (batch, rows * side, columns * side, 3), "bilinear")
    cells = rearrange(images, "b (r h) (c w) rgb -> b (r c) h w rgb", r=rows, c=columns)
    return cells[jnp.arange(batch)[:, None], chosen]


class DualGuidance(nn.Module):
    """DiffMIC's prior: a global stream picks crops, which a local stream reads and pools by gated attention."""

    backbone: ImageNetwork
    local_backbone: ImageNetwork
    classes: int

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> Logits:
        def dense(features: int, name: str) -> nn.Module:
            return Dense(features, use_bias=False, name=name)

        feature_map = self.backbone(images, train)
        saliency = dense(self.classes, "saliency")(feature_map)
        crops = salient_crops(images, jax.lax.stop_gradient(saliency))
        local = self.local_backbone(rearrange(crops, "b n h w rgb -> (b n) h w rgb"), train)
        local = local.mean((1, 2)).reshape(*crops.shape[:2], -1)
        gated = nn.tanh(dense(_ATTENTION_WIDTH, "value")(local)) * nn.sigmoid(dense(_ATTENTION_WIDTH, "gate")(local))
        pooled = (nn.softmax(dense(1, "attention")(gated), axis=1) * local).sum(1)
        streams = (saliency.mean((1, 2)), dense(self.classes, "local_head")(pooled))
        return Logits((streams[0] + streams[1]) / 2, feature_map.mean((1, 2)), streams)
