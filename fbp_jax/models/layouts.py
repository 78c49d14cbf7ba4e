"""Where PyTorch checkpoints keep each of our variables."""

import re
from dataclasses import dataclass, replace

TEXT_TOWER = ("text_model.", "logit_")  # the prefixes of SigLIP's tensors that read captions
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


@dataclass(frozen=True)
class Layout:
    """One library's names for a network.

    A variable's default key is its dotted module path with PyTorch's name for the leaf, such as
    `stem.bn.running_mean`. `renames` are regular-expression substitutions applied to that in order.
    A key holding `{a|b|c}` stands for several tensors to be joined, such as query, key and value.
    """

    renames: tuple[tuple[str, str], ...] = ()
    ignored: tuple[str, ...] = ()  # Prefixes of tensors that a backbone has no use for.
    bgr_kernel: str | None = None  # The key of a first kernel that expects blue first.

    def keys(self, path: tuple[str, ...]) -> list[str]:
        """The checkpoint's keys for the variable at `path`, given without its collection."""
        key = ".".join([*path[:-1], _LEAVES.get(path[-1], path[-1])])
        for pattern, replacement in self.renames:
            key = re.sub(pattern, replacement, key)
        fused = re.search(r"\{(.*)\}", key)
        return [key.replace(fused[0], part) for part in fused[1].split("|")] if fused else [key]

    def then(self, *renames: tuple[str, str]) -> "Layout":
        """This layout with further substitutions."""
        return replace(self, renames=self.renames + renames)


_INDICES = (r"_(\d+)(?=[._])", r".\1")
_SPLIT_ATTENTION = (
    (r"attn\.qkv", "attention.attention.{query|key|value}"),
    (r"attn\.proj", "attention.output.dense"),
)
_VIT_LAYER = (
    (r"\.norm1\.", ".layernorm_before."),
    (r"\.norm2\.", ".layernorm_after."),
    (r"\.fc1\.", ".intermediate.dense."),
    (r"\.fc2\.", ".output.dense."),
)
_MLP = (r"\.fc(\d)", r".mlp.fc\1")

RESNET_TIMM = Layout((_INDICES,), ignored=("fc.",))

MOBILEVIT_TIMM = Layout((_INDICES, _MLP), ignored=("head.fc.",))

MOBILEVIT_TRANSFORMERS = Layout(
    (
        _INDICES,
        *_SPLIT_ATTENTION,
        (r"^stem", "mobilevit.conv_stem"),
        (r"^final_conv", "mobilevit.conv_1x1_exp"),
        (r"^stages\.([01])", r"mobilevit.encoder.layer.\1.layer"),
        (r"^stages\.(\d)\.0", r"mobilevit.encoder.layer.\1.downsampling_layer"),
        (r"^stages\.(\d)\.1", r"mobilevit.encoder.layer.\1"),
        (r"\.conv1_1x1\.", ".expand_1x1."),
        (r"\.conv2_kxk\.", ".conv_3x3."),
        (r"\.conv3_1x1\.", ".reduce_1x1."),
        (r"\.conv_1x1\.", ".conv_1x1.convolution."),
        (r"\.conv_proj\.", ".conv_projection."),
        (r"\.conv_fusion\.", ".fusion."),
        (r"\.conv\.", ".convolution."),
        (r"\.bn\.", ".normalization."),
        (r"\.transformer\.", ".transformer.layer."),
        *_VIT_LAYER,
        (r"\.norm\.", ".layernorm."),
    ),
    ignored=("classifier.",),
    bgr_kernel="mobilevit.conv_stem.convolution.weight",
)

SWIN_TRANSFORMERS = Layout(
    (
        (r"_(\d+)_", r".\1."),
        _INDICES,
        *_VIT_LAYER,
        (r"attn\.windows\.qkv", "attention.self.{query|key|value}"),
        (r"attn\.windows\.proj", "attention.output.dense"),
        (r"attn\.", "attention.self."),
        (r"^projection", "embeddings.patch_embeddings.projection"),
        (r"^norm", "embeddings.norm"),
        (r"^layers", "encoder.layers"),
        (r"^", "swin."),
    ),
    ignored=("classifier.",),
)

_CLASS_TOKEN = (
    _INDICES,
    *_SPLIT_ATTENTION,
    (r"^projection", "embeddings.patch_embeddings.projection"),
    (r"^(cls_token|position_embeddings)", r"embeddings.\1"),
    (r"^layer\.", "encoder.layer."),
)

VIT_TRANSFORMERS = Layout((*_CLASS_TOKEN, *_VIT_LAYER), ignored=("classifier.", "pooler.", "vit.pooler."))

DINOV2_TRANSFORMERS = Layout(
    (*_CLASS_TOKEN, _MLP, (r"(layer_scale\d)$", r"\1.lambda1")),
    ignored=("classifier.", "embeddings.mask_token", "dinov2.embeddings.mask_token"),
)

DINOV2_SWIGLU = DINOV2_TRANSFORMERS.then((r"\.fc1\.", ".weights_in."), (r"\.fc2\.", ".weights_out."))

SIGLIP_TRANSFORMERS = Layout(
    (
        _INDICES,
        _MLP,
        (r"^projection", "embeddings.patch_embedding"),
        (r"^positions", "embeddings.position_embedding.weight"),
        (r"^layer\.", "encoder.layers."),
        (r"\.norm(\d)", r".layer_norm\1"),
        (r"attn\.qkv", "self_attn.{q|k|v}_proj"),
        (r"attn\.proj", "self_attn.out_proj"),
        (r"^head\.qkv\.", "head.attention.in_proj_"),
        (r"^head\.proj", "head.attention.out_proj"),
    ),
    ignored=TEXT_TOWER,
)

# By `model_type`. A checkpoint with a classifier or a text tower keeps the image network under a prefix.
VISION_TRANSFORMERS = {
    kind: tuple(variant for layout in bare for variant in (layout.then(("^", prefix)), layout))
    for kind, prefix, bare in [
        ("vit", "vit.", [VIT_TRANSFORMERS]),
        ("dinov2", "dinov2.", [DINOV2_TRANSFORMERS, DINOV2_SWIGLU]),
        ("siglip", "vision_model.", [SIGLIP_TRANSFORMERS]),
    ]
}
