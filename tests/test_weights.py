"""Finding and converting pretrained weights, and parity with outputs stored from PyTorch."""

import functools
import io
import json
import logging
import re
import shutil
from pathlib import Path

import huggingface_hub.constants
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from parity import cases
from safetensors.numpy import load_file
from support import SMALL, demo_table

import fbp_jax
from fbp_jax.core.errors import FbpError
from fbp_jax.engine import checkpoints, devices
from fbp_jax.engine.features import extract, place_weights, sources, starting_weights
from fbp_jax.models.backbones import BACKBONES, find_backbone
from fbp_jax.models.layouts import Layout
from fbp_jax.models.weights import fetch_weights, load_weights
from fbp_jax.settings.resolve import resolve

forward = functools.cache(cases.forward)


@pytest.fixture
def tensors():
    return cases.seeded_checkpoint("lenet", Layout())


class Hub:
    """Stands in for the hub, with a folder for each name. It notes what was opened, and how much was read."""

    def __init__(self, root):
        self.root, self.asked, self.bytes_read = root, [], 0

    def publish(self, name, tensors, **configs):
        (self.root / name).mkdir(parents=True)
        for stem, config in configs.items():
            (self.root / name / f"{stem}.json").write_text(json.dumps(config))
        return Path(cases.save(tensors, self.root / name), "model.safetensors")

    def open(hub, path, revision, block_size):
        class Counted(io.BytesIO):
            def read(self, *length):
                data = super().read(*length)
                hub.bytes_read += len(data)
                return data

        name = path.rpartition("/")[0]
        hub.asked.append((name, revision))
        if not (hub.root / name).exists():
            raise ConnectionError("no route to host\nand many more lines")
        return Counted((hub.root / path).read_bytes())


@pytest.fixture
def hub(monkeypatch, tmp_path, tensors):
    hub = Hub(tmp_path / "remote")
    hub.publish("lab/lenet", tensors)
    monkeypatch.setenv("FBP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "HfFileSystem", lambda: hub)
    return hub


@pytest.mark.parametrize("name", cases.CASES)
def test_features_match_pytorch(name, tmp_path, monkeypatch):
    if name in cases.CONFIGURED:
        monkeypatch.setitem(BACKBONES, name, cases.CONFIGURED[name])
    backbone, layout = cases.CASES[name]
    variables = load_weights(backbone, cases.save(cases.seeded_checkpoint(backbone, layout), tmp_path))
    # Each side costs a compilation. The last is the one at which windows need padding.
    for side in cases.SIDES[-1:] if name in ("swin_tiny", *cases.CONFIGS) else cases.SIDES:
        image, stored = cases.seeded_image(backbone, side), np.load(cases.STORED)[f"{name}_{side}"]
        assert_allclose(cases.sample(forward(backbone)(variables, image)), stored, atol=cases.TOLERANCE, rtol=0)
    # The comparison would prove little if the seeded network had forgotten its input by the end.
    with_channels_swapped = cases.sample(forward(backbone)(variables, image[..., ::-1]))
    assert np.abs(with_channels_swapped - stored).max() > 100 * cases.TOLERANCE


def test_the_classifier_is_named_as_ignored(tmp_path, caplog):
    tensors = cases.seeded_checkpoint(*cases.CASES["mobilevit_timm"])
    tensors |= {"head.fc.bias": np.zeros(1000, np.float32), "stem.bn.num_batches_tracked": np.array(7)}
    with caplog.at_level(logging.INFO, "fbp_jax"):
        load_weights("mobilevit_xs", cases.save(tensors, tmp_path))
    assert "ignored: head.fc.*)" in caplog.text


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_files_load_as_float32(dtype, tensors, tmp_path):
    cases.save({key: value.astype(dtype) for key, value in tensors.items()}, tmp_path)
    kernel = load_weights("lenet", str(tmp_path / "model.safetensors"))["params"]["fc1"]["kernel"]
    assert_array_equal(kernel, tensors["fc1.weight"].T.astype(dtype).astype(np.float32), strict=True)


def test_every_kind_of_mismatch_is_in_one_error(tensors, tmp_path):
    tensors["bn3.running_var"] = tensors.pop("bn1.running_var")
    tensors["fc2.bias"] = np.zeros(91, np.float32)
    tensors["fc1.bias"][3] = np.nan
    with pytest.raises(FbpError) as error:
        load_weights("lenet", cases.save(tensors, tmp_path))
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        "missing: bn1.running_var",
        "unused: bn3.running_var",
        "misshapen: fc2.bias is (91,), not (90,)",
        "not finite: fc1.bias",
    ]


@pytest.mark.parametrize("length", [0, 5000])
def test_a_cut_file_is_refused(length, tensors, tmp_path):
    path = fetch_weights("lenet", cases.save(tensors, tmp_path))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(FbpError, match="not a readable safetensors file"):
        load_weights("lenet", str(path))


@pytest.mark.parametrize("source", ["weights/mine.safetensors", "./weights", "nowhere", "."])
def test_a_wrong_path_is_not_sent_to_the_hub(source, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FbpError, match="There are no weights at"):
        fetch_weights("resnet18", source)
    assert hub.asked == []


def test_a_download_happens_once(hub, tmp_path):
    assert fetch_weights("lenet", "lab/lenet").is_relative_to(tmp_path / "cache" / "weights")
    assert set(load_weights("lenet", "lab/lenet")) == {"params", "batch_stats"}
    assert hub.asked == [("lab/lenet", None)]


@pytest.mark.parametrize("length", [0, 5000])
def test_a_download_that_was_cut_short_is_made_again(length, hub):
    path = fetch_weights("lenet", "lab/lenet")
    whole = path.read_bytes()
    path.write_bytes(whole[:length])
    assert fetch_weights("lenet", "lab/lenet").read_bytes() == whole


def test_only_the_image_tower_is_downloaded(hub, tensors):
    text = {"text_model.embedding": np.ones(10**6, np.float32), "logit_scale": np.ones(1, np.float32)}
    published = hub.publish("lab/both", tensors | text | {"vision_model.half": np.arange(3, dtype=np.float16)})
    ours = load_file(fetch_weights("lenet", "lab/both"))
    assert_equal(ours, {key: value for key, value in load_file(published).items() if key not in text})
    assert hub.bytes_read == published.stat().st_size - sum(value.nbytes for value in text.values())


@pytest.mark.parametrize("length", [0, 20, 5000])
def test_a_damaged_file_on_the_hub_leaves_nothing_in_the_cache(length, hub, tensors, tmp_path):
    published = hub.publish("lab/cut", tensors)
    published.write_bytes(published.read_bytes()[:length])
    with pytest.raises(FbpError, match="Could not download the weights lab/cut"):
        fetch_weights("lenet", "lab/cut")
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


def test_whole_weights_in_the_cache_are_used_whoever_put_them_there(hub, tensors, tmp_path):
    folder = tmp_path / "cache/weights/timm--resnet18.a1_in1k"
    folder.mkdir(parents=True)
    cases.save(tensors, folder)
    assert fetch_weights("resnet18", "default").parent == folder and hub.asked == []


@pytest.mark.parametrize(
    "backbone", ["resnet18", "swin_tiny", "dinov2_small", "dinov2_base", "siglip_base", "siglip2_base", "siglip2_large"]
)
def test_default_weights_are_one_commit_which_the_hubs_own_cache_may_hold(backbone, hub, tensors, tmp_path):
    with pytest.raises(FbpError, match="no route to host"):
        fetch_weights(backbone, "default")
    [(name, revision)] = hub.asked
    assert name == BACKBONES[backbone].hub_name and re.fullmatch("[0-9a-f]{40}", revision)

    snapshot = tmp_path / "hub" / f"models--{name.replace('/', '--')}" / "snapshots" / revision
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(FbpError, match="no route to host"):
        fetch_weights(backbone, "default")
    cases.save(tensors, snapshot)
    path = fetch_weights(backbone, "default")
    assert path.is_relative_to(tmp_path / "cache") and load_file(path).keys() == tensors.keys()


def test_an_unpinned_name_is_found_in_the_hubs_own_cache(hub, tensors, tmp_path):
    repository = tmp_path / "hub/models--lab--other"
    for folder in ("refs", "snapshots/abc"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("abc")
    cases.save(tensors, repository / "snapshots/abc")
    assert set(load_weights("lenet", "lab/other")) == {"params", "batch_stats"} and hub.asked == []


def test_a_failed_download_names_the_ways_out_and_is_tried_again(hub):
    for _ in range(2):
        with pytest.raises(FbpError, match=r"\(no route to host\)") as error:
            fetch_weights("mobilevit_xs", "default")
    for way_out in ("weights=PATH", "fbp fetch", "$FBP_CACHE_DIR", "weights=none", "--config scut5500_cpu"):
        assert way_out in str(error.value)
    assert hub.asked == [("timm/mobilevit_xs.cvnets_in1k", None)] * 2


def test_a_backbone_without_published_weights_says_so():
    with pytest.raises(FbpError, match="no pretrained weights"):
        fetch_weights("lenet", "default")


@pytest.fixture
def chosen(hub, monkeypatch):
    """The settings for a small ViT, which the hub has with a classifier's prefix."""
    monkeypatch.setitem(BACKBONES, "vit", cases.CONFIGURED["vit"])
    tensors = {f"vit.{key}": value for key, value in cases.seeded_checkpoint(*cases.CASES["vit"]).items()}
    hub.publish("lab/vit", tensors, config=cases.CONFIGS["vit"], preprocessor_config={"image_mean": [0.1, 0.2, 0.3]})
    return SMALL | {"prior.backbone": "lab/vit", "prior.weights": "default", "miniature": False}


def test_only_a_frozen_backbones_kernels_are_halved_and_a_checkpoint_keeps_them_so(chosen, tmp_path):
    def halved(weights):
        return {path[-1] for path, leaf in flatten_dict(weights).items() if leaf.dtype != np.float32}

    assert not halved(starting_weights(resolve(method="fbp_diffusion", overrides=chosen)))
    assert not halved(starting_weights(resolve(method="panel", overrides=chosen | {"precision": "float32"})))
    frozen = starting_weights(resolve(method="panel", overrides=chosen))
    assert halved(frozen) == {"kernel"}
    checkpoints.save(tmp_path / "checkpoint", frozen)
    jax.tree.map(
        functools.partial(assert_array_equal, strict=True), checkpoints.restore(tmp_path / "checkpoint"), frozen
    )


def test_features_are_alike_with_and_without_bfloat16_and_float32_weights_are_not_rounded(chosen, monkeypatch):
    config = resolve(method="panel", overrides=chosen)
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)

    def features(weights, has_bfloat16):
        monkeypatch.setattr(devices, "has_bfloat16", lambda: has_bfloat16)
        return np.float32(jax.jit(functools.partial(extract, config))(place_weights(weights), images))

    halved = starting_weights(config)
    exact = features(halved, False)
    assert 0 < np.abs(features(halved, True) - exact).max() < 0.02 * np.abs(exact).max()
    assert_array_equal(features(jax.tree.map(np.float32, halved), True), exact)


def test_a_run_on_a_hub_name_opens_with_no_hub_and_no_cache(chosen, hub, tmp_path):
    table, folder = demo_table(tmp_path / "votes.csv", 40), tmp_path / "run"
    fbp_jax.train(data=table, workdir=folder, overrides=chosen | {"data.test_share": 0})

    shutil.rmtree(tmp_path / "cache/weights")
    hub.asked.clear()
    run = fbp_jax.load(folder)
    assert sources(run.config)["backbone"].build().architecture.image_mean == (0.1, 0.2, 0.3)
    assert run.predict(np.zeros((48, 48, 3), np.uint8))[0].score is not None and hub.asked == []


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"model_type": "convnext"}, "its architecture is convnext"),
        ({"architecture": "resnet50"}, "its architecture is resnet50"),
        ({"model_type": "vit", "hidden_act": "relu"}, "its hidden_act is 'relu'"),
        ({"model_type": "vit", "image_size": [224, 112]}, "its image_size is"),
        ({"model_type": "siglip", "vision_config": {"patch_size": 0}}, "its patch_size is 0"),
    ],
)
def test_another_architecture_is_refused_by_name(config, reason, hub):
    hub.publish("lab/other", {}, config=config)
    with pytest.raises(FbpError, match=f"lab/other cannot be a backbone: {reason}"):
        find_backbone("lab/other")


@pytest.mark.parametrize(
    ("name", "message"), [("resnet", "resnet18.* not 'resnet'"), ("lab/lenet", "config of lab/lenet .not found")]
)
def test_an_unknown_backbone_is_refused(name, message, hub):
    with pytest.raises(FbpError, match=message):
        find_backbone(name)
