import dataclasses
import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from run_editing import copy_run, edit_json, rewrite_run, single_votes

import fbp_jax
from fbp_jax.analysis import charts
from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.charts.canvas import ticks
from fbp_jax.analysis.report import write_report
from fbp_jax.core.dataset import Ratings
from fbp_jax.core.storage import write_arrays
from fbp_jax.maths import resampling

HOSTILE = '<script>alert("x")</script>&amp;{0}'


@pytest.fixture
def run(panel_run, tmp_path):
    return copy_run(panel_run, tmp_path / "run")


@pytest.fixture
def quick_intervals(monkeypatch):
    monkeypatch.setattr(resampling, "_RESAMPLES", 5)


def page(run, faces=False):
    """Parsed as XML, which refuses any stray tag or ampersand."""
    source = write_report(fbp_jax.load(run.folder), faces=faces).read_text("utf-8")
    return ElementTree.fromstring(source.removeprefix("<!doctype html>\n"))


def text(node):
    return " ".join(" ".join(node.itertext()).split())


def section(root, anchor):
    return root.find(f".//section[@id='{anchor}']")


def chart(root, title):
    return next(svg for svg in root.iterfind(".//{*}svg") if svg[0].text == title)


def test_the_matrix_is_said_to_be_in_the_loss_only_if_the_loss_applies_it(run):
    edit_json(run.folder / "metrics.json", lambda found: found.update(diffusion_weight=1))
    edit_json(run.folder / "run.json", lambda record: record["config"]["correction"].update(in_loss=True))
    assert "Used nowhere" in text(section(page(run), "classes"))
    edit_json(run.folder / "run.json", lambda record: record["config"]["diffusion"].update(loss="harmonic"))
    assert "Used in the loss" in text(section(page(run), "classes"))


def confusion(run, output):
    outputs = run.arrays("outputs")
    labels, predicted = run.dataset.labels[outputs["rows"]], outputs[output].argmax(1)
    return " ".join(str(((labels == i) & (predicted == j)).sum()) for i in range(5) for j in range(5))


def test_the_page_shows_the_runs_figures(run):
    root, found = page(run), run.metrics
    rows = [*map(text, section(root, "results").iterfind(".//tbody/tr"))]
    low, high = found["intervals"]["model"]["pearson"]
    assert rows[0].startswith(f"Pearson correlation {found['model']['pearson']:.3f} {low:.3f} to {high:.3f}")
    assert rows[1].startswith(f"Spearman correlation {found['model']['spearman']:.3f}")
    assert f"{found['model']['mae']:.3f}" in rows[2] and f"{found['constant_mae']:.3f}" in rows[2]
    low, high = found["intervals"]["model"]["accuracy"]
    accuracy = next(row for row in rows if row.startswith("Accuracy"))
    assert accuracy.startswith(f"Accuracy {found['model']['accuracy']:.1%} {low:.1%} to {high:.1%}")
    assert f"{found['majority_accuracy']:.1%}" in accuracy
    assert f"no glasses {found['groups']['no glasses']['images']}" in text(section(root, "groups"))
    assert f"about {found['consensus']['worth']:.3g} would be" in text(section(root, "votes"))
    assert next(Audit(run).rows())["file"] in text(section(root, "doubtful-labels").find(".//tbody/tr"))

    assert confusion(run, "probs") in text(chart(root, "Confusion"))
    assert len(chart(root, "Predicted against true score").findall(".//{*}circle")) == found["images"]
    for title in ("Calibration", "Class shares"):
        assert len(chart(root, title))
    for phrase in ("Prior alone", "Transition matrix", "Diffusion: loss"):
        assert phrase not in text(root)
    for phrase in ("one panel's opinion", "biases", "no measure of a person", "not for decisions", "licence"):
        assert phrase in text(section(root, "model-card"))


def test_diffusion_and_the_matrix_are_shown_where_they_have_a_part(denoiser_run, tmp_path):
    run = copy_run(denoiser_run, tmp_path / "run")
    edit_json(run.folder / "metrics.json", lambda found: found.update(matrix_at_inference=True))
    root, found = page(run), denoiser_run.metrics
    assert "Prior alone" in text(section(root, "results"))
    assert f"{found['prior']['accuracy']:.1%}" in text(section(root, "results"))
    assert confusion(run, "before") in text(chart(root, "Before the correction"))
    assert confusion(run, "after") in text(chart(root, "After the correction"))
    assert " ".join(f"{p:.2f}" for p in np.ravel(found["transition"])) in text(chart(root, "Transition matrix"))
    assert len(chart(root, "Diffusion: loss"))


def test_the_page_needs_nothing_else_and_tells_no_paths(run):
    files = np.array([(path, f"C:\\Users\\someone\\{row}.png")[row % 2] for row, path in enumerate(run.dataset.paths)])
    dataclasses.replace(run.dataset, files=files, name="scut5500").save(run.folder / "dataset.npz")
    root = page(run)
    assert not [node for node in root.iter() if node.tag in ("script", "link", "img") or "src" in node.attrib]
    assert all(section(root, link.get("href").removeprefix("#")) is not None for link in root.iter("a"))
    names = [text(cell) for cell in section(root, "doubtful-labels").iterfind(".//tbody/tr/th")]
    assert len(names) == 20 and not {"/", "\\"} & set("".join(names))
    assert str(run.folder) not in text(root) and str(run.dataset.paths[0]).rpartition("/")[0] not in text(root)
    assert "non-commercial research only" in text(section(root, "model-card"))


def test_faces_appear_on_request_and_may_be_gone(run):
    paths = run.dataset.paths.copy()
    paths[run.splits["final"].known[Audit(run).order[:3]]] = "/gone.png"
    dataclasses.replace(run.dataset, paths=paths).save(run.folder / "dataset.npz")
    root = page(run, faces=True)
    assert [image.get("src")[:23] for image in root.iter("img")] == ["data:image/jpeg;base64,"] * 17
    assert "3 of these 20 photos are gone" in text(root)


def test_hostile_names_stay_text(run, quick_intervals):
    labels, hostile = np.arange(40) % 2, np.full(40, HOSTILE + "\x01\udc80")
    cast = Ratings(np.arange(40), hostile, labels + 1.0)
    data = single_votes(labels, [HOSTILE, "</svg>"], files=hostile, groups=hostile, ratings=cast)
    root = page(rewrite_run(run, data, labels + 1.0, held_out=10))
    assert root.find(".//{*}script") is None
    for anchor in ("groups", "classes", "doubtful-labels", "raters", "model-card"):
        assert HOSTILE in text(section(root, anchor))


@pytest.mark.parametrize(
    ("classes", "images", "held_out", "kind"),
    [(2, 30, 0, "votes"), (11, 12, 1, "means"), (5, 12_000, 9000, "votes")],
)
def test_other_kinds_of_data(run, quick_intervals, classes, images, held_out, kind):
    rng = np.random.default_rng(0)
    labels, names = rng.integers(classes, size=images), [f"word {k}" for k in range(classes)]
    groups = (np.arange(images) % 200).astype(str) if images > 100 else None
    data = single_votes(labels, names, groups=groups, kind=kind)
    root = page(rewrite_run(run, data, labels + 1 + rng.normal(0, 0.5, images), held_out))
    assert ("no held-out figures" in text(root)) == (held_out == 0)
    assert ("largest of 200 groups" in text(root)) == (groups is not None)
    assert not {"nan", "inf", "None", "Coverage"} & set(text(root).split())
    assert (run.folder / "report.html").stat().st_size < 200_000


def test_a_cross_validated_run_has_a_curve_for_each_model(run):
    arrays = run.arrays("split")
    write_arrays(run.folder / "split.npz", {k.replace("final", "fold1"): v for k, v in arrays.items()} | arrays)
    edit_json(run.folder / "metrics.json", lambda found: found.update(evaluated_on="cross_validation"))
    stages = ("fold1-part1-prior", "fold1-prior", "fold1-diffusion", "prior", "diffusion")
    records = [{"stage": stage, "step": step, "loss": 1 / step} for stage in stages for step in range(1, 300)]
    (run.folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, records)))
    root = page(run)
    assert "each scored by a model that did not train on it" in text(root)
    for title in ("Prior: loss", "Diffusion: loss"):
        assert len(chart(root, title).findall("{*}polyline")) == 2


def test_the_commands_do_without_jax(run):
    code = (
        "import sys; from fbp_jax.apps import cli\n"
        "for command in (['audit'], ['report', '--faces']): assert not cli.main([*command, sys.argv[1]])\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, run.folder], check=True)
    assert {"audit.csv", "audit-raters.csv", "report.html"} <= {path.name for path in run.folder.iterdir()}


def test_ticks_are_few_and_hold_the_data():
    rng = np.random.default_rng(0)
    for low, high in [
        (0, 0),
        (3, 3),
        *np.sort(rng.normal(size=(200, 2)) * 10 ** rng.uniform(-6, 6, (200, 1))),
    ]:
        marks = ticks(low, high)
        assert 2 <= len(marks) <= 9 and marks[0] <= low and high <= marks[-1]


def test_charts_draw_in_proportion_and_skip_gaps():
    bars = ElementTree.fromstring(charts.bar_chart("abc", {"n": [1, np.nan, 3]}, title="t"))
    short, tall = (float(bar.get("height")) for bar in bars.iterfind("{*}rect[{*}title]"))
    assert tall == pytest.approx(3 * short)
    line = charts.line_chart({"n": ([1, 10, 50, 100], [0, 1, None, 2])}, title="t", log_x=True)
    points = ElementTree.fromstring(line).find("{*}polyline").get("points")
    first, second = np.diff([[float(v) for v in point.split(",")] for point in points.split()], axis=0)
    np.testing.assert_allclose(first, second, atol=0.2)
    assert first[0] > 0 > first[1]
