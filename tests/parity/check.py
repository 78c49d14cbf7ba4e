"""Compare the backbones with timm and transformers: python -m tests.parity.check [--store]

Needs torch, torchvision, timm and transformers. Seeded weights are always compared, and so is each
published checkpoint that can be downloaded. `--store` rewrites the outputs that the tests replay.
"""

import argparse
import functools
import sys
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from safetensors.torch import load_file

from fbp_jax.core.errors import FbpError
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.hub import fetch_config
from fbp_jax.models.weights import fetch_weights, load_weights
from tests.parity import cases

PUBLISHED = {
    "mobilevit_timm": ("mobilevit_xs", "default"),
    "mobilevit_transformers": ("mobilevit_xs", "apple/mobilevit-x-small"),
    "resnet18": ("resnet18", "default"),
    "swin_tiny": ("swin_tiny", "default"),
    "dinov2_small": ("dinov2_small", "default"),
    "dinov2_base": ("dinov2_base", "default"),
    "siglip_base": ("siglip_base", "default"),
    "siglip2_base": ("siglip2_base", "default"),
    "siglip2_large": ("siglip2_large", "default"),
    "vit_base": ("google/vit-base-patch16-224", "default"),
}
forward = functools.cache(cases.forward)


def standardise(x):
    mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    return (x - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


def timm_model(name, path):
    model = timm.create_model(name, num_classes=0)
    tensors = {key: value for key, value in load_file(path).items() if not key.startswith(("fc.", "head."))}
    model.load_state_dict(tensors)
    return model.eval()


def transformers_model(kind, config, path):
    model, report = kind.from_pretrained(path.parent, config=config, output_loading_info=True)
    missing = [
        key
        for key in report["missing_keys"]
        if not key.startswith(("classifier.", "pooler."))
        and not key.endswith(("mask_token", "num_batches_tracked", "relative_position_index"))
    ]
    unknown = [key for key in report["unexpected_keys"] if not key.startswith(("text_model.", "logit_", "classifier."))]
    if missing or unknown:
        sys.exit(f"{kind.__name__} lacks {missing} and does not know {unknown}")
    return model.eval()


def as_map(output, images, config):
    return output.last_hidden_state[:, 1:].mT.unflatten(2, (images.shape[2] // config.patch_size, -1))


def reference(name, path):
    """The library's function from RGB [B, 3, H, W] to a feature map [B, F, h, w], with these weights."""
    if name == "mobilevit_timm":
        return timm_model("mobilevit_xs", path).forward_features
    if name == "resnet18":
        model = timm_model("resnet18", path)
        return lambda x: model.forward_features(standardise(x))
    if name == "mobilevit_transformers":
        config = transformers.MobileViTConfig(
            hidden_sizes=[96, 120, 144], neck_hidden_sizes=[16, 32, 48, 64, 80, 96, 384], num_labels=1000
        )
        model = transformers_model(transformers.MobileViTForImageClassification, config, path)
        return lambda x: model.mobilevit(x.flip(1)).last_hidden_state
    if name == "swin_tiny":
        model = transformers_model(
            transformers.SwinForImageClassification, transformers.SwinConfig(num_labels=1000), path
        )
        # A copy, since a call at 224 px turns the last stage's shift off for good.
        return lambda x: deepcopy(model.swin)(standardise(x)).last_hidden_state.mT.unflatten(2, (x.shape[2] // 32, -1))
    if name.startswith("siglip"):
        sizes = fetch_config(BACKBONES[name].hub_name)["vision_config"] if "large" in name else {}
        config = transformers.SiglipVisionConfig(**sizes)
        model = transformers_model(transformers.SiglipVisionModel, config, path)

        def features(x):
            out = model(2 * x - 1, interpolate_pos_encoding=True)
            return (out.last_hidden_state + out.pooler_output[:, None]).mT.unflatten(2, (x.shape[2] // 16, -1))

        return features
    if name.startswith("vit"):
        config = transformers.AutoConfig.for_model(**cases.CONFIGS.get(name, {"model_type": "vit"}))
        model = transformers_model(transformers.ViTModel, config, path)
        return lambda x: as_map(model(2 * x - 1, interpolate_pos_encoding=True), x, config)
    if name in cases.CONFIGS:
        config = transformers.AutoConfig.for_model(**cases.CONFIGS[name])
    else:
        heads = {"dinov2_small": 6, "dinov2_base": 12}[name]
        config = transformers.Dinov2Config(hidden_size=64 * heads, num_attention_heads=heads, image_size=518)
    model = transformers_model(transformers.Dinov2Model, config, path)
    return lambda x: as_map(model(standardise(x)), x, config)


def compare(name, backbone, path, label):
    """Print the differences. Returns whether all are in tolerance, and the library's output by side."""
    features = reference(name, path)
    variables = load_weights(backbone, str(path))
    passed, outputs = True, {}
    for side in cases.SIDES:
        image = cases.seeded_image(backbone, side)
        with torch.no_grad():
            outputs[side] = features(torch.from_numpy(image).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()
        ours = np.asarray(forward(backbone)(variables, image))
        # With DINOv2's published weights, PyTorch's own float32 and float64 results differ by up to 8e-4.
        scale = (
            np.abs(outputs[side]).max()
            if label == "published" and name.startswith(("dinov2", "siglip", "vit", "swin"))
            else 1
        )
        scale *= 3 if name == "siglip2_large" else 1  # With twice the layers, PyTorch's own differ by 2e-3.
        close = np.abs(ours - outputs[side]).max() <= cases.TOLERANCE * scale
        passed &= close
        print(
            f"{name:23} {label:9} {image.shape[1]} px: "
            f"largest difference {np.abs(ours - outputs[side]).max():.1e}, "
            f"largest value {np.abs(outputs[side]).max():5.1f}  {'ok' if close else 'FAILED'}"
        )
    return passed, outputs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", action="store_true")
    store = parser.parse_args().store
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    BACKBONES.update(cases.CONFIGURED)
    results, stored = [], {}
    for name, (backbone, layout) in cases.CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            source = cases.save(cases.seeded_checkpoint(backbone, layout), Path(folder))
            passed, outputs = compare(name, backbone, fetch_weights(backbone, source), "seeded")
        results.append(passed)
        stored |= {f"{name}_{side}": cases.sample(output) for side, output in outputs.items()}
    for name, (backbone, source) in PUBLISHED.items():
        try:
            path = fetch_weights(backbone, source)
        except FbpError as error:
            print(f"{name:23} published SKIPPED: {str(error).splitlines()[0].removesuffix(' Ways out:')}")
        else:
            results.append(compare(name, backbone, path, "published")[0])
    if store:
        np.savez(cases.STORED, **stored)
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
