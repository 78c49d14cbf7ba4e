"""Finding and converting pretrained weights, and parity with outputs stored from PyTorch."""

import functools
import logging
import re

import huggingface_hub.constants
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parity import cases

from fbp_jax.core.errors import FbpError
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.layouts import Layout
from fbp_jax.models.weights import fetch_weights, load_weights

forward = functools.cache(cases.forward)


@pytest.fixture
def tensors():
    return cases.seeded_checkpoint("lenet", Layout())


@pytest.fixture
def hub(monkeypatch, tmp_path, tensors):
    """Stands in for the hub, which has only lab/lenet. Lists the names and revisions asked for."""
    asked = []

    def download(name, file, local_dir, revision=None, force_download=False):
        asked.append((name, revision))
        if name != "lab/lenet":
            raise ConnectionError("no route to host\nand many more lines")
        cases.save(tensors, local_dir)

    monkeypatch.setenv("FBP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


@pytest.mark.parametrize("name", cases.CASES)
def test_features_match_pytorch(name, tmp_path, monkeypatch):
    if name in cases.CONFIGURED:
        monkeypatch.setitem(BACKBONES, name, cases.CONFIGURED[name])
    backbone, layout = cases.CASES[name]
    variables = load_weights(backbone, cases.save(cases.seeded_checkpoint(backbone, layout), tmp_path))
    for side in cases.SIDES:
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
    assert hub == []


def test_a_download_happens_once(hub, tmp_path):
    assert fetch_weights("lenet", "lab/lenet").is_relative_to(tmp_path / "cache" / "weights")
    assert set(load_weights("lenet", "lab/lenet")) == {"params", "batch_stats"}
    assert hub == [("lab/lenet", None)]


@pytest.mark.parametrize("length", [0, 5000])
def test_a_download_that_was_cut_short_is_made_again(length, hub):
    path = fetch_weights("lenet", "lab/lenet")
    whole = path.read_bytes()
    path.write_bytes(whole[:length])
    assert fetch_weights("lenet", "lab/lenet").read_bytes() == whole


def test_whole_weights_in_the_cache_are_used_whoever_put_them_there(hub, tensors, tmp_path):
    folder = tmp_path / "cache/weights/timm--resnet18.a1_in1k"
    folder.mkdir(parents=True)
    cases.save(tensors, folder)
    assert fetch_weights("resnet18", "default").parent == folder and hub == []


@pytest.mark.parametrize("backbone", ["resnet18", "dinov2_small", "dinov2_base", "siglip_base", "siglip2_base"])
def test_default_weights_are_one_commit_which_the_hubs_own_cache_may_hold(backbone, hub, tensors, tmp_path):
    with pytest.raises(FbpError, match="no route to host"):
        fetch_weights(backbone, "default")
    [(name, revision)] = hub
    assert name == BACKBONES[backbone].hub_name and re.fullmatch("[0-9a-f]{40}", revision)

    snapshot = tmp_path / "hub" / f"models--{name.replace('/', '--')}" / "snapshots" / revision
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(FbpError, match="no route to host"):
        fetch_weights(backbone, "default")
    cases.save(tensors, snapshot)
    path = fetch_weights(backbone, "default")
    assert path.is_relative_to(tmp_path / "cache") and path.read_bytes() == (snapshot / path.name).read_bytes()


def test_an_unpinned_name_is_found_in_the_hubs_own_cache(hub, tensors, tmp_path):
    repository = tmp_path / "hub/models--lab--other"
    for folder in ("refs", "snapshots/abc"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("abc")
    cases.save(tensors, repository / "snapshots/abc")
    assert set(load_weights("lenet", "lab/other")) == {"params", "batch_stats"} and hub == []


def test_a_failed_download_names_the_ways_out_and_is_tried_again(hub):
    for _ in range(2):
        with pytest.raises(FbpError, match=r"\(no route to host\)") as error:
            fetch_weights("mobilevit_xs", "default")
    for way_out in ("weights=PATH", "fbp fetch", "$FBP_CACHE_DIR", "weights=none", "--config scut5500_cpu"):
        assert way_out in str(error.value)
    assert hub == [("timm/mobilevit_xs.cvnets_in1k", None)] * 2


def test_a_backbone_without_published_weights_says_so():
    with pytest.raises(FbpError, match="no pretrained weights"):
        fetch_weights("lenet", "default")
