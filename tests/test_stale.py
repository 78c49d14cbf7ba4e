"""Edited results are never destroyed, and changed or damaged files never give old figures or a traceback."""

import shutil

import numpy as np
import pytest
from PIL import Image
from run_editing import edit_json
from support import SMALL, read_csv

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.data.demo import demo_dataset

DATA = demo_dataset().take(np.arange(120))
OPTIONS = [f"--config.{key}={value}" for key, value in (SMALL | {"data.fold": 1}).items()]


def write_table(folder, groups=("a", "b"), rater="name"):
    votes = zip(DATA.ratings.image, DATA.ratings.rater, DATA.ratings.value, strict=True)
    lines = (f"{DATA.files[i]},{rater}-{who},{value:g},{groups[i % 2]}\n" for i, who, value in votes)
    (folder / "t.csv").write_text("image,rater,rating,group\n" + "".join(lines))


def train(folder):
    return main(["train", "--data", str(folder / "t.csv"), "--workdir", str(folder / "run"), *OPTIONS])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stale")
    for path in DATA.paths:
        shutil.copy(path, folder)
    write_table(folder)
    assert train(folder) == 0
    return folder


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    """The photos and the table, beside a finished run."""
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    return tmp_path / "copy"


def test_an_audit_with_a_column_of_notes_is_left_alone(folder, capsys):
    assert main(["audit", "run"]) == main(["audit", "run"]) == 0 and not [*folder.glob("run/kept-*")]
    notes = (folder / "run/audit.csv").read_text().replace("\n", ",a note\n")
    (folder / "run/audit.csv").write_text(notes)
    assert main(["audit", "run"]) == 1 and "rename it" in capsys.readouterr().err
    assert (folder / "run/audit.csv").read_text() == notes


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("audit run", "run/audit.csv"),
        ("audit run", "run/audit-raters.csv"),
        ("report run", "run/report.html"),
        ("eval run", "run/predictions.csv"),
        ("predict run face0000.png --out scores.csv", "scores.csv"),
    ],
)
def test_an_edited_result_is_kept_beside_the_new_one(folder, command, name):
    assert main(command.split()) == 0
    path, fresh = folder / name, (folder / name).read_text()
    path.write_text(fresh + "a remark")
    assert main(command.split()) == 0
    assert (path.read_text(), path.with_name(f"kept-1-{path.name}").read_text()) == (fresh, fresh + "a remark")


@pytest.mark.parametrize("again", [train, lambda _: main(["eval", "run"])], ids=["train", "eval"])
def test_new_groups_and_raters_names_replace_the_old_ones_everywhere(folder, again):
    before = fbp_jax.load("run").metrics["model"]
    assert main(["audit", "run"]) == main(["report", "run"]) == 0
    edit_json(folder / "run/run.json", lambda record: record["config"]["data"].update(path=str(folder / "t.csv")))
    write_table(folder, groups=("old", "young"), rater="anonymous")
    assert again(folder) == 0
    assert not any(b"name-rater" in path.read_bytes() for path in folder.glob("run/*.*"))
    found = fbp_jax.load("run").metrics
    assert (found["model"], [*found["groups"]]) == (before, ["old", "young"])
    assert main(["audit", "run"]) == main(["report", "run"]) == 0
    assert read_csv(folder / "run/audit-raters.csv")[0]["rater"].startswith("anonymous")
    assert ">nan<" not in (folder / "run/report.html").read_text()


def test_the_report_shows_no_photo_that_was_replaced(folder):
    assert train(folder) == main(["audit", "run"]) == 0
    Image.new("RGB", (96, 96)).save(folder / read_csv(folder / "run/audit.csv")[0]["file"])
    assert main(["report", "run", "--faces"]) == 0
    assert (folder / "run/report.html").read_text().count("<img") == 19


@pytest.mark.parametrize("name", ["dataset.npz", "outputs.npz", "metrics.json", "split.npz", "out_of_fold.npz"])
def test_a_damaged_file_is_named_and_made_again_if_it_can_be(folder, name, capsys):
    path = folder / "run" / name
    path.write_bytes(path.read_bytes()[:200])
    assert main(["report", "run"]) == 1 and f"{name} is missing or damaged" in capsys.readouterr().err
    status = int(name in ("split.npz", "out_of_fold.npz"))
    assert train(folder) == main(["report", "run"]) == status


def test_a_run_without_its_checkpoint_is_trained_again(folder, original):
    shutil.rmtree(folder / "run/checkpoint")
    assert train(folder) == 0 and fbp_jax.load("run").predict("face0000.png")[0].score
    assert read_csv(folder / "run/predictions.csv") == read_csv(original / "run/predictions.csv")


def test_the_summary_and_the_card_say_what_was_done(folder, capsys):
    run = fbp_jax.load("run")
    assert train(folder) == main(["report", "run"]) == 0
    printed = capsys.readouterr().out
    assert printed.index("pearson") < printed.index("accuracy")
    assert "Diffusion" not in printed and "the matrix" not in printed
    assert f"was fitted to {len(run.splits['final'].known)}." in (folder / "run/report.html").read_text()
    split = run.splits["final"]
    predicted = run.arrays("out_of_fold")["probs"].argmax(1)[np.isin(split.known, split.train)]
    diagonal = np.diagonal(run.metrics["transition"])[np.unique(predicted)]
    assert run.metrics["transition_mean_diagonal"] == pytest.approx(diagonal.mean())
