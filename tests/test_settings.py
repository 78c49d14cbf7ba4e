import re
from pathlib import Path

import pytest

from fbp_jax import FbpError
from fbp_jax.model import check_parts
from fbp_jax.settings.base import base_config, flatten
from fbp_jax.settings.methods import METHODS
from fbp_jax.settings.presets import PRESETS
from fbp_jax.settings.resolve import resolve

ROOT = Path(__file__).parents[1]
PAPER = {
    "batch_size": 16,
    "data.image_size": 224,
    "data.test_share": 0.2,
    "data.val_share": 0,
    "data.frame_faces": False,
    "augment.degrees": 10,
    "prior.backbone": "mobilevit_xs",
    "prior.epochs": 11,
    "prior.learning_rate": 1e-4,
    "prior.schedule": "constant",
    "correction.in_loss": True,
    "correction.at_inference": "always",
    "diffusion.encoder": "resnet18",
    "diffusion.width": 2048,
    "diffusion.num_steps": 1000,
    "diffusion.sampling_steps": 10,
    "diffusion.epochs": 100,
    "diffusion.learning_rate": 1e-4,
}


@pytest.mark.parametrize("name", ["scut5500", "scut500", "lsafbd", "celeba"])
def test_the_papers_configs_are_its_recipe(name):
    config = resolve(ROOT / "configs" / f"{name}.py")
    assert {key: config[key] for key in PAPER} == PAPER
    assert config.data.enlarge == (name == "scut500")


@pytest.mark.parametrize("name", PRESETS)
def test_every_method_goes_with_every_config(name):
    for method in METHODS:
        config = resolve(ROOT / "configs" / f"{name}.py", method=method)
        check_parts(config)
        assert config.method == method


def test_the_method_picks_the_parts_and_the_config_the_budget():
    config = resolve("scut5500_cpu", method="cd_loop", overrides={"diffusion.epochs": "3"})
    assert (config.prior.backbone, config.correction.at_inference) == ("lenet", "never")
    assert (config.prior.epochs, config.diffusion.epochs) == (resolve("scut5500_cpu").prior.epochs, 3)
    assert resolve("scut5500", method="cd_loop").prior.epochs == 100
    assert resolve(data="x.csv", method="fbp_diffusion").diffusion == base_config().diffusion


def test_a_config_that_names_a_method_keeps_the_parts_it_chose():
    config = resolve("scut5500")
    config.method, config.prior.backbone = "card", "lenet"
    assert (resolve(config).prior.backbone, resolve(config).diffusion.sampler) == ("lenet", "ancestral")


def test_defaults():
    assert (resolve().name, resolve(data="ratings.csv").method) == ("demo", "panel")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"prior.epoch": 1}, "Did you mean 'prior.epochs'"),
        ({"prior.epochs": "1.5"}, "whole number"),
        ({"data.fold": 6}, "from 0 to 5"),
        ({"prior.learning_rate": "nan"}, "0 or more"),
        ({"data.split": "official"}, "one of random"),
        ({"method": "nope"}, "no method 'nope'"),
        ({"prior.backbone": "vgg"}, "one of mobilevit_xs"),
        ({"diffusion.loss": "mmd"}, "prior.kind=dual"),
        ({"prior.second_backbone": "lenet"}, "is for frozen features"),
        ({"method": "panel", "prior.second_backbone": "clip"}, "second_backbone must be one of none"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(FbpError, match=message):
        check_parts(resolve("demo", overrides=overrides))


def test_a_mistyped_key_in_a_config_file_is_an_error(tmp_path):
    text = (ROOT / "configs/demo.py").read_text().replace("    return", "    config.sed = 1\n    return")
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(FbpError, match="sed"):
        resolve(tmp_path / "mine.py")


def test_every_key_is_documented():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/config.md").read_text()))
    assert {key for key in flatten(base_config()) if not key.startswith("data.read.")} <= documented
