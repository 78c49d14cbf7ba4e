"""The vision transformer of ViT (Dosovitskiy et al., 2021), DINOv2 (Oquab et al., 2023), SigLIP (Zhai et al., 2023)
and SigLIP 2 (Tschannen et al., 2025).

ViT and DINOv2 sum an image up in a class token. SigLIP has none, and pools its last tokens by attention.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.architecture import ACTIVATIONS, Architecture
from fbp_jax.models.layers import Attention, Conv, Dense, TransformerLayer, feed_forward, standardise
from fbp_jax.models.network import bands, middle

_EMBEDDING_INIT = nn.initializers.normal(0.02)


def bicubic_matrix(source: int, target: int) -> np.ndarray:
    """[target, source] weights of PyTorch's bicubic resize: a = -0.75, clamped edges, no antialiasing."""
    a = -0.75
    centres = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(centres - taps)
    near = np.polyval([a + 2, -(a + 3), 0, 1], distance)
    far = a * np.polyval([1, -5, 8, -4], distance)
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1)), np.where(distance <= 1, near, far))
    return matrix


def positions_on(grid: tuple[int, int], learned: Array) -> Array:
    """The position embeddings [side * side, F] of a square, resized to [rows, columns, F]."""
    side = round(len(learned) ** 0.5)
    down, across = (bicubic_matrix(side, length) for length in grid)
    return jnp.einsum("ri,ijf,cj->rcf", down, learned.reshape(side, side, -1), across, precision="highest")


class AttentionPool(nn.Module):
    """Tokens [B, N, F] to [B, F]: what one learned query finds in them."""

    architecture: Architecture
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        spec, width = self.architecture, tokens.shape[-1]
        qkv = Dense(3 * width, dtype=self.dtype, name="qkv")
        probe = self.param("probe", _EMBEDDING_INIT, (1, 1, width))
        query = qkv(probe).reshape(3, spec.num_attention_heads, -1)[0].astype(jnp.float32)
        params = qkv.variables["params"]
        _, to_key, to_value = jnp.split(params["kernel"].astype(jnp.float32).reshape(width, -1, query.shape[1]), 3, 1)
        # With one query, no token needs a key or a value of its own. The query is mapped back to the tokens' space,
        # and only each head's mean token is given a value. The keys' bias cancels in the softmax.
        scores = tokens @ (to_key * query).sum(-1) * query.shape[1] ** -0.5
        means = jnp.einsum("bnh,bnf->bhf", nn.softmax(scores, axis=1), tokens)
        found = jnp.einsum("bhf,fhd->bhd", means, to_value).reshape(-1, width) + params["bias"][-width:]
        found = Dense(width, dtype=self.dtype, name="proj")(found).astype(jnp.float32)
        normalised = nn.LayerNorm(spec.layer_norm_eps, name="layernorm")(found)
        return found + feed_forward(normalised, spec.intermediate_size, ACTIVATIONS[spec.hidden_act], self.dtype)


class VisionTransformer(nn.Module):
    """An `ImageNetwork` whose map has a cell for each patch. Tokens are float32 between layers."""

    architecture: Architecture
    dtype: DTypeLike = jnp.float32

    @property
    def width(self) -> int:
        return self.architecture.hidden_size

    def __call__(self, images: Array, train: bool) -> Array:
        return self.describe(images, (self.architecture.num_hidden_layers,))[1][0]

    def pooled_features(self, images: Array) -> Array:
        """The summaries and maps of a few layers from the last half, since the last alone loses detail."""
        depth, class_token = self.architecture.num_hidden_layers, self.architecture.has_class_token
        sixths = (6, 5, 4, 3) if class_token else (6, 5, 4)
        layers = tuple(dict.fromkeys(max(1, depth * sixth // 6) for sixth in sixths))
        summaries, maps = self.describe(images, layers)
        if class_token:
            return jnp.hstack([part for pair in zip(summaries, map(bands, maps), strict=True) for part in pair])
        return jnp.hstack([*summaries, *(middle(feature_map).mean(1) for feature_map in maps)])

    @nn.compact
    def describe(self, images: Array, layers: tuple[int, ...]) -> tuple[list[Array], list[Array]]:
        """Summaries [B, width] and normalised maps after these layers, counted from 1.

        A class token gives a summary for each of the layers. Attention pooling gives one, of the last layer.
        """
        spec, batch = self.architecture, len(images)
        patch, learned = spec.patch_size, (spec.image_size // spec.patch_size) ** 2
        rows, columns = ((side + patch // 2) // patch for side in images.shape[1:3])
        images = jax.image.resize(images, (batch, rows * patch, columns * patch, 3), "bilinear")
        project = Conv(self.width, patch, patch, padding=0, use_bias=True, dtype=self.dtype, name="projection")
        patches = project(standardise(images, spec.image_mean, spec.image_std))

        if spec.has_class_token:
            first = self.param("cls_token", _EMBEDDING_INIT, (1, 1, self.width))
            positions = self.param("position_embeddings", _EMBEDDING_INIT, (1, 1 + learned, self.width))[0]
        else:
            positions = self.param("positions", _EMBEDDING_INIT, (learned, self.width))
        tokens = (patches + positions_on((rows, columns), positions[-learned:])).reshape(batch, -1, self.width)
        if spec.has_class_token:
            tokens = jnp.concatenate([(first + positions[0]).repeat(batch, 0), tokens], axis=1)

        after = [tokens]
        for index in range(spec.num_hidden_layers):
            layer = TransformerLayer(
                partial(Attention, spec.num_attention_heads, spec.qkv_bias),
                spec.intermediate_size,
                ACTIVATIONS[spec.hidden_act],
                spec.layer_norm_eps,
                layer_scale=spec.model_type == "dinov2",
                dtype=self.dtype,
                name=f"layer_{index}",
            )
            after.append(layer(after[-1]))

        norm = nn.LayerNorm(spec.layer_norm_eps, name="layernorm" if spec.has_class_token else "post_layernorm")
        chosen = [norm(after[layer]) for layer in layers]
        maps = [each[:, -rows * columns :].reshape(patches.shape) for each in chosen]
        if spec.has_class_token:
            return [each[:, 0] for each in chosen], maps
        return [AttentionPool(spec, self.dtype, name="head")(norm(after[-1]))], maps
