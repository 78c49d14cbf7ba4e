"""The pages' examples, run as they are written."""

import re
import shlex
from pathlib import Path

from support import read_csv

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.parts.losses import LOSSES
from fbp_jax.settings.methods import METHODS

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def follow(steps, training_options=()):
    for language, text in steps:
        if language == "python":
            exec(text, {})
            continue
        for _, *arguments in map(shlex.split, text.splitlines()):
            assert main([*arguments, *(training_options if arguments[0] == "train" else ())]) == 0


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(
        blocks("tutorial.md"),
        ["--config.miniature=true", "--config.prior.weights=none", "--config.data.image_size=48"],
    )
    assert fbp_jax.load("run").metrics["model"]["pearson"] > 0.6
    assert [len(read_csv(tmp_path / name)) for name in ("scores.csv", "run/predictions.csv", "run/audit.csv")] == [
        150
    ] * 3
    assert (tmp_path / "run/report.html").stat().st_size > 10_000


def test_adding_a_method_and_a_backbone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for table, name in ((LOSSES, "huber"), (BACKBONES, "patches"), (METHODS, "huber")):
        monkeypatch.setitem(table, name, None)  # so that the example's entries are removed afterwards
    (_, config), *steps = blocks("extending.md")
    (tmp_path / "huber.py").write_text(config)
    follow(steps)
    figures = fbp_jax.load("huber-run").metrics
    assert figures["method"] == "huber" and figures["model"]["accuracy"] > figures["majority_accuracy"] + 0.15


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
