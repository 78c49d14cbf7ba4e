import runpy
from pathlib import Path

import pytest
from key_table import key_table

from fbp_jax import FbpError
from fbp_jax.model import check_parts
from fbp_jax.settings.config import flatten
from fbp_jax.settings.methods import METHODS, use_method
from fbp_jax.settings.presets import PRESETS, preset
from fbp_jax.settings.resolve import from_stored, idle_choices, resolve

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


def test_the_papers_config_spells_out_the_installed_preset_and_can_be_edited(tmp_path):
    path = ROOT / "configs/scut5500.py"
    assert runpy.run_path(path)["PAPER"].keys() >= PAPER.keys() - {"data.val_share", "data.frame_faces"}
    for method in METHODS:
        assert flatten(resolve(path, method=method)) == flatten(resolve("scut5500", method=method))
    (tmp_path / "mine.py").write_text(path.read_text().replace('"prior.epochs": 11', '"prior.epochs": 5'))
    assert resolve(tmp_path / "mine.py", method="cd_loop").prior.epochs == 5


def test_having_no_encoder_chooses_neither_the_denoiser_nor_the_split():
    config = resolve(data="x.csv", method="fbp_diffusion", overrides={"diffusion.encoder": "none"})
    assert (config.diffusion.denoiser, config.data.cross_validate_below) == ("timed", 0)


def test_the_method_picks_the_parts_and_the_config_the_budget():
    config = resolve("scut5500_cpu", method="cd_loop", overrides={"diffusion.epochs": "3"})
    assert (config.prior.backbone, config.correction.at_inference) == ("lenet", "never")
    assert (config.prior.epochs, config.diffusion.epochs) == (resolve("scut5500_cpu").prior.epochs, 3)
    assert resolve("scut5500", method="cd_loop").prior.epochs == 100
    assert resolve(data="x.csv", method="fbp_diffusion").diffusion == resolve("scut5500").diffusion


def test_a_config_that_names_a_method_keeps_the_parts_it_chose():
    config = resolve("scut5500")
    config.method, config.prior.backbone = "card", "lenet"
    assert (resolve(config).prior.backbone, resolve(config).diffusion.sampler) == ("lenet", "ancestral")


def test_a_choice_that_equals_a_default_is_kept(tmp_path):
    text = (ROOT / "configs/scut5500.py").read_text().replace("    return", "    config.prior.epochs = 11\n    return")
    (tmp_path / "mine.py").write_text(text)
    assert resolve(tmp_path / "mine.py", method="cd_loop").prior.epochs == 11
    config = preset("scut5500")
    config.diffusion.width = 2048
    use_method(config, "panel")
    assert (resolve(config, method="card").diffusion.width, config.batch_size) == (2048, 128)


def test_a_method_changes_only_the_parts_in_which_it_differs():
    backbones = {
        resolve("scut5500_cpu", method=name).prior.backbone for name in ("fbp_diffusion", "diffusion_mobilevit")
    }
    assert backbones == {"resnet18"}
    assert resolve("scut5500_best", method="panel") == resolve("scut5500_best")


def test_a_resolved_or_stored_config_resolves_to_itself():
    config = resolve("own", overrides={"data.frame_faces": "no", "seed": "3"})
    assert flatten(resolve(config)) == flatten(resolve(from_stored(config.to_dict()))) == flatten(config)


def test_a_choice_with_no_effect_is_named():
    overrides = {"prior.epochs": 12, "augment.flip": False, "seed": 1}
    named = [sentence.split()[0] for sentence in idle_choices(resolve("demo", method="panel", overrides=overrides))]
    assert named == ["prior.epochs", "augment.flip"]
    assert not idle_choices(resolve("demo", overrides=overrides)) + idle_choices(resolve("demo", method="panel"))


def test_defaults():
    assert (resolve().name, resolve(data="ratings.csv").method) == ("demo", "panel")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"prior.epoch": 1}, "Did you mean 'prior.epochs'"),
        ({"prior.epochs": "1.5"}, "whole number"),
        ({"data.fold": 6}, "from 0 to 5"),
        ({"prior.learning_rate": "nan"}, "0 or more"),
        ({"data.split": "usual"}, "one of random"),
        ({"method": "nope"}, "no method 'nope'"),
        ({"prior.backbone": "vgg"}, "one of mobilevit_xs"),
        ({"diffusion.loss": "mmd"}, "prior.kind=dual"),
        ({"prior.second_backbone": "lenet"}, "is for frozen features"),
        ({"method": "panel", "prior.second_backbone": "clip"}, "second_backbone must be one of"),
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


def test_the_page_of_keys_is_the_table():
    assert key_table() in (ROOT / "docs/config.md").read_text(), "Run `make docs`."
