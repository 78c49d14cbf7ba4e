"""Studies: the file, the grid, the runner, and the tables and figures."""

import csv
import dataclasses
import itertools
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, log_loss, recall_score

import fbp_jax
from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.study import run_study
from fbp_jax.analysis.study.formats import Number, Table
from fbp_jax.analysis.study.grid import distinct_cells, lay_out, share_of
from fbp_jax.analysis.study.latex import latex
from fbp_jax.analysis.study.spec import read_study
from fbp_jax.analysis.study.statistics import Estimate, Sample, compare, estimate, holm, sign_flip_p
from fbp_jax.apps.cli import main
from fbp_jax.core.dataset import Dataset, Scale
from fbp_jax.core.errors import FbpError, Stopped
from fbp_jax.core.outputs import HeldOut
from fbp_jax.core.storage import write_arrays, write_json
from fbp_jax.maths import resampling
from fbp_jax.model import check_parts
from fbp_jax.runs import training as pipeline
from fbp_jax.runs.run import Run
from fbp_jax.settings.methods import METHODS

SHIPPED = Path(__file__).parent.parent / "configs" / "studies"
SMALL_FILES = ("run.json", "metrics.json", "outputs.npz", "metrics.jsonl", "dataset.npz", "split.npz", "units.npz")
DEMO = '[[datasets]]\nconfig = "demo"\n'
PANEL = '[[rows]]\nmethod = "panel"\n'
DENOISER = PANEL + 'settings.diffusion.denoiser = "velocity"\n'
TWO_ROWS = DEMO + PANEL + '[[rows]]\nmethod = "fbp_diffusion"\n'


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(resampling, "_RESAMPLES", 30)
    monkeypatch.setattr("jax.clear_caches", lambda: None)  # Other tests reuse what is compiled.
    monkeypatch.setattr("gc.collect", lambda: None)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def trained(monkeypatch, denoiser_run):
    """In place of training: a real run's small files, with noise that depends on the method and seed."""
    configs = []

    def train(config, folder, shared):
        if (folder / "run.json").exists():
            return
        configs.append(config)
        for name in SMALL_FILES[1:]:
            shutil.copy(denoiser_run.folder / name, folder)
        outputs = denoiser_run.arrays("outputs")
        rng = np.random.default_rng([config.seed, len(config.method)])
        for key in ("probs", "before", "after"):
            outputs[key] = (outputs[key] + rng.dirichlet(np.full(5, 0.3), len(outputs[key]))) / 2
        write_arrays(folder / "outputs.npz", outputs)
        write_json(folder / "run.json", denoiser_run.record | {"config": config.to_dict()})

    monkeypatch.setattr(pipeline, "run_training", train)
    return configs


def study(folder, text, overrides=None, **options):
    (folder / "s.toml").write_text(text, encoding="utf-8")
    return run_study(folder / "s.toml", folder / "w", overrides or {}, **options)


def sheet(folder, name):
    with (folder / "w/results/s" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def shipped_cells(name, folder):
    return distinct_cells(lay_out(read_study(SHIPPED / f"{name}.toml"), folder, {}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seeds = [0", "not a TOML file"),
        (DEMO, "at least one"),
        ("seed = [0]\n" + TWO_ROWS, "Did you mean 'seeds'"),
        ("seeds = 3\n" + TWO_ROWS, "must be a list"),
        ("seeds = [true]\n" + TWO_ROWS, "whole number"),
        ("seeds = [1, 1]\n" + TWO_ROWS, "twice"),
        (TWO_ROWS + "seeds = [1]", "Move it to the top"),
        (TWO_ROWS + 'reference = "nobody"', "'nobody' is not a choice"),
        ("folds = [6]\n" + TWO_ROWS, "from 0 to 5"),
        ('columns = ["acuracy"]\n' + TWO_ROWS, "Did you mean 'accuracy'"),
        ('figures = ["sweeps"]\n' + TWO_ROWS, "needs at least one"),
        (DEMO + '[rows]\nmethod = "card"', "double brackets"),
        (DEMO + PANEL + PANEL, "two of the rows"),
        (DEMO + '[[rows]]\nmethod = "cart"', "no method 'cart'"),
        ('[[datasets]]\nconfig = "scut"\n' + PANEL, "no config 'scut'"),
        (TWO_ROWS + "settings.prior.epoch = 1", "demo, fbp_diffusion: .*prior.epochs"),
        (TWO_ROWS + "settings.prior.epochs = 1.5", "whole number"),
        (TWO_ROWS + "settings.prior.epochs = [1, 2]", "sweeps"),
        (TWO_ROWS + 'settings.prior.backbone = "vgg"', "prior.backbone must be one of"),
        (TWO_ROWS + 'settings.data.path = "x"', "a dataset's `data`"),
        ("seeds = [1]\n" + TWO_ROWS + "settings.seed = 2", "seed is set by"),
        (TWO_ROWS + "settings.batch_size = 8\n[[sweeps]]\nbatch_size = [4]", "batch_size is set by"),
        (TWO_ROWS + "[[sweeps]]\nbatch_size = 4", "lists of values"),
        (TWO_ROWS + '[[published]]\nname = "X"', "needs a name and a figure"),
        (TWO_ROWS + f"[[sweeps]]\nseed = {[*range(99)]}\nprior.epochs = {[*range(99)]}", "19,602 cells"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_before_anything_is_written(tmp_path, text, cause):
    with pytest.raises(FbpError, match=cause):
        study(tmp_path, text)
    assert not (tmp_path / "w").exists()


@pytest.mark.parametrize("shard", ["2/2", "1", "-1/2", "0/0", "/4", ""])
def test_a_bad_shard_is_refused(tmp_path, shard):
    with pytest.raises(FbpError, match="--shard takes"):
        study(tmp_path, TWO_ROWS, shard=shard)


def test_one_data_path_is_not_given_to_several_datasets(tmp_path):
    with pytest.raises(FbpError, match="FBP_DATA_DIR"):
        run_study(SHIPPED / "table6.toml", tmp_path, {"data.path": "faces"})


def test_settings_apply_in_order_and_paths_start_at_the_file(tmp_path):
    text = """\ufeff
        seeds = [3, 4]
        settings = {batch_size = 2, prior.epochs = 2, diffusion.epochs = 2, diffusion.learning_rate = 1e-2}
        datasets = [{data = "votes.csv", settings = {batch_size = 4, prior.epochs = 4}}]
        conditions = [{name = "c", settings = {prior.epochs = 6, diffusion.epochs = 6, diffusion.width = 6}}]
        rows = [{name = "r", settings = {"diffusion.epochs" = 8, diffusion.width = 8}}]
    """
    (tmp_path / "s.toml").write_text(text, encoding="utf-8", newline="\r\n")
    cells = distinct_cells(lay_out(read_study(tmp_path / "s.toml"), tmp_path, {"diffusion.width": "10"}))
    assert [cell.config.seed for cell in cells] == [3, 4]
    config = cells[0].config
    assert (config.batch_size, config.prior.epochs, config.diffusion.epochs) == (4, 6, 8)
    assert (config.diffusion.width, config.diffusion.learning_rate) == (10, 0.01)
    assert (config.method, config.data.path) == ("panel", str(tmp_path / "votes.csv"))


def test_the_shipped_studies_resolve_and_share_their_common_cells(tmp_path):
    cells = {file.stem: shipped_cells(file.stem, tmp_path) for file in SHIPPED.glob("*.toml")}
    for cell in (cell for some in cells.values() for cell in some):
        check_parts(cell.config)
    assert {cell.config.method for cell in cells["demo"]} == set(METHODS)
    folders = {name: {cell.folder for cell in some} for name, some in cells.items()}
    assert folders["figures"] == folders["table5"] & folders["table6"] == folders["table6"] & folders["table7"]
    assert len(folders["table7"]) == 4 * 7  # The two sweeps cross at the paper's values.


def test_shards_cover_the_grid_once_and_keep_a_prior_together(tmp_path):
    cells = shipped_cells("scut5500_shared_prior", tmp_path)
    for count in (1, 2, 3, 7, 12, 16, 20):
        shards = [share_of(cells, index, count) for index in range(count)]
        assert sorted(cell.folder for shard in shards for cell in shard) == sorted(c.folder for c in cells)
        assert sum(map(bool, shards)) == min(count, len(cells))
    sharing = ("card", "diffusion", "fbp_diffusion")
    counts = [sum(cell.config.method in sharing for cell in share_of(cells, index, 4)) for index in range(4)]
    assert sorted(counts) == [0, 0, 4, 4]


def test_real_cells_share_a_denoiser_and_outlive_an_absent_dataset(tmp_path, monkeypatch, panel_run):
    monkeypatch.setenv("FBP_DATA_DIR", str(tmp_path / "nothing"))
    text = '[[datasets]]\nconfig = "lsafbd"\n' + DEMO + DENOISER + "[[sweeps]]\ndiffusion.samples = [4, 8]"
    (tmp_path / "s.toml").write_text(text)
    command = ["study", str(tmp_path / "s.toml"), "--workdir", str(tmp_path / "w")]
    assert main([*command, "--config.diffusion.max_steps=20"]) == 1
    assert all("LSAFBD is not in" in row["Reason"] for row in sheet(tmp_path, "missing"))
    assert len([path for path in (tmp_path / "w/shared").iterdir() if path.is_dir()]) == 1
    runs = [Run(tmp_path / "w" / row["Folder"]) for row in sheet(tmp_path, "runs")]
    for row, run, samples in zip(sheet(tmp_path, "results"), runs, (4, 8), strict=True):
        assert run.config.diffusion.samples == samples
        assert float(row["Accuracy (%)"]) == pytest.approx(100 * run.metrics["model"]["accuracy"])
        assert float(row["Training (s)"]) == pytest.approx(runs[0].metrics["seconds"]["diffusion"])

    # Other ratings under the same name: the finished cells are no longer current, until the first are back.
    changed = dataclasses.replace(panel_run.dataset, scores=panel_run.dataset.scores[::-1])
    overrides, text = {"diffusion.max_steps": 20}, text.replace('[[datasets]]\nconfig = "lsafbd"\n', "")
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "read_traits", lambda config: [changed])
        assert study(tmp_path, text, overrides) == 1
    assert not (tmp_path / "w/results/s/results.csv").exists()
    assert "ratings differ" in sheet(tmp_path, "missing")[0]["Reason"]
    assert study(tmp_path, text, overrides) == 0
    assert len(sheet(tmp_path, "results")) == 2


def test_a_crash_is_recorded_and_tried_again(tmp_path, trained, monkeypatch):
    train = pipeline.run_training

    def crash_in_panel(config, folder, shared):
        if config.method == "panel":
            raise MemoryError("too wide")
        train(config, folder, shared)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "run_training", crash_in_panel)
        assert study(tmp_path, TWO_ROWS) == 1
    assert [row["Runs"] for row in sheet(tmp_path, "results")] == ["0 of 1", "1 of 1"]
    assert sheet(tmp_path, "missing")[0]["Reason"] == "Failed: MemoryError: too wide"
    assert study(tmp_path, TWO_ROWS) == 0
    assert [config.method for config in trained] == ["fbp_diffusion", "panel"]
    assert not (tmp_path / "w/results/s/missing.csv").exists()


def test_a_signal_ends_the_study(tmp_path, monkeypatch):
    def stop(config, folder, shared):
        raise Stopped("Saved.", 15)

    monkeypatch.setattr(pipeline, "run_training", stop)
    with pytest.raises(Stopped):
        study(tmp_path, TWO_ROWS)
    assert len(list(tmp_path.glob("w/cells/*/*"))) == 1
    assert not list(tmp_path.rglob("failure.txt"))


def test_a_cell_is_known_by_its_settings(tmp_path, trained):
    study(tmp_path, DEMO + DENOISER)
    wider = DEMO + DENOISER + "settings.diffusion.width = 65"
    assert study(tmp_path, wider, tables_only=True) == 1
    assert "diffusion.width=64, not 65" in sheet(tmp_path, "missing")[0]["Reason"]
    assert not (tmp_path / "w/results/s/results.csv").exists()
    assert study(tmp_path, wider) == study(tmp_path, DEMO + DENOISER + 'name = "Renamed"') == 0
    assert [config.diffusion.width for config in trained] == [64, 65]


def test_concurrent_shards_leave_complete_tables(tmp_path, trained):
    (tmp_path / "s.toml").write_text("seeds = [0, 1]\n" + TWO_ROWS)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(run_study, tmp_path / "s.toml", tmp_path / "w", {}, shard=f"{i}/3") for i in range(3)]
    assert [job.result() for job in jobs] == [0, 0, 0]
    assert len(trained) == 4
    assert [row["Runs"] for row in sheet(tmp_path, "results")] == ["2 of 2", "2 of 2"]


def test_tables_need_only_the_small_files_and_no_jax(tmp_path, trained):
    text = 'figures = ["shares", "confusion", "losses"]\n' + DEMO + PANEL
    study(tmp_path, text, {"data.path": "/far/away"})
    for file in (file for name in SMALL_FILES for file in tmp_path.glob(f"w/cells/*/*/{name}")):
        copy = tmp_path / "home" / file.relative_to(tmp_path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    code = "import sys; sys.modules['jax'] = None; from fbp_jax.apps.cli import main; sys.exit(main())"
    arguments = ["study", tmp_path / "s.toml", "--workdir", tmp_path / "home/w", "--tables-only"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert sheet(tmp_path / "home", "runs") == sheet(tmp_path, "runs")
    assert study(tmp_path, text, {"data.path": "/far/away"}) == 0  # Absent data does not undo a result.

    next(tmp_path.glob("w/cells/*/*/outputs.npz")).write_bytes(b"PK\x03\x04 cut short")
    assert study(tmp_path, text, tables_only=True) == 1
    assert "damaged" in sheet(tmp_path, "missing")[0]["Reason"]


def test_the_tables_hold_what_scikit_learn_finds(tmp_path, trained):
    top = 'seeds = [0, 1]\ngroups = true\nreference = "panel"\n'
    top += 'columns = ["accuracy", "recall", "f1", "log_loss"]\n'
    study(tmp_path, top + TWO_ROWS)
    expected = {}
    for row in sheet(tmp_path, "runs"):
        run = Run(tmp_path / "w" / row["Folder"])
        outputs = run.arrays("outputs")
        data, called = run.dataset.take(outputs["rows"]), outputs["probs"].argmax(1)
        expected.setdefault(row["Method"], []).append(
            [
                100 * accuracy_score(data.labels, called),
                100 * recall_score(data.labels, called, average="macro"),
                100 * f1_score(data.labels, called, average="weighted"),
                log_loss(data.labels, outputs["probs"] / outputs["probs"].sum(1, keepdims=True)),
                100 * accuracy_score(data.labels, outputs["prior_probs"].argmax(1)),
                100 * accuracy_score(data.labels, called, sample_weight=data.groups == "glasses"),
            ]
        )
    means = {name: np.mean(values, 0) for name, values in expected.items()}
    headings = ("Accuracy (%)", "Recall (%)", "F1 (%)", "Log-loss", "Prior alone: Accuracy (%)")
    glasses = [row for row in sheet(tmp_path, "groups") if row["Group"] == "glasses"]
    for row, group in zip(sheet(tmp_path, "results"), glasses, strict=True):
        shown = [*(float(row[heading]) for heading in headings), float(group["Accuracy (%)"])]
        assert shown == pytest.approx(means[row["Method"]], rel=1e-5)
        assert int(row["Images"]) == len(data)
        assert "Pearson" not in row
    versus, own, _ = sheet(tmp_path, "tests")
    gap = means["fbp_diffusion"] - means["panel"]
    assert (versus["Method"], versus["Against"], versus["Runs"]) == ("fbp_diffusion", "panel", "2")
    assert float(versus["Accuracy difference (points)"]) == pytest.approx(gap[0])
    assert float(versus["Log-loss difference"]) == pytest.approx(gap[3], abs=1e-5)
    assert float(own["Accuracy difference (points)"]) == pytest.approx(means["panel"][0] - means["panel"][4])


def test_runs_on_other_images_are_not_paired(tmp_path, trained):
    text = 'reference = "panel"\n' + TWO_ROWS
    study(tmp_path, text)
    folder = next(tmp_path.glob("w/cells/demo/panel*"))
    write_arrays(folder / "outputs.npz", {key: a[1:] for key, a in Run(folder).arrays("outputs").items()})
    study(tmp_path, text, tables_only=True)
    assert {row["Against"] for row in sheet(tmp_path, "tests")} == {"its own prior"}
    assert "no run with the same test images" in (tmp_path / "w/results/s/tables.md").read_text()


def test_names_stay_text_and_cited_figures_stay_apart(tmp_path, trained):
    name = r"=A_1 & 5% | <b>[x](y) \end{z}"
    cited = '[[published]]\nname = "Theirs"\naccuracy = 78.60\npearson = 0.9565'
    study(tmp_path, f"figures = ['losses']\n{DEMO}{PANEL}name = '{name}'\n{cited}")
    folder = tmp_path / "w/results/s"
    assert [row["Method"] for row in sheet(tmp_path, "results")] == [f"'{name}"]
    ours, theirs = (folder / "tables.md").read_text().split("## Published figures, as cited")
    assert r"| =A_1 \& 5% \| \<b\>[x]\(y) \\end{z} |" in ours
    assert "Theirs" not in ours and "| 78.60 | 0.9565 |" in theirs
    escaped = r"=A\_1 \& 5\% \textbar{} \textless{}b\textgreater{}{[}x{]}(y)\\\textbackslash{}end\{z\}"
    assert escaped + r"\end{tabular} &" in (folder / "tables.tex").read_text()
    assert name in ElementTree.parse(next(folder.glob("losses-*.svg"))).getroot().itertext()


def test_a_wide_latex_table_goes_on_in_parts_that_name_their_rows():
    figures = {f"F{n}": Number(Estimate(-n, -n - 1, 0), "d") for n in range(1, 10)}
    text = latex([Table("results", "Wide", [{"Method": "--a", "Runs": 1} | figures], note="How it was measured.")])
    heads = [line for line in text.splitlines() if line.startswith("Method")]
    assert heads == [rf"Method & Runs & F{n} & F{n + 1} & F{n + 2} \\" for n in (1, 4, 7)]
    assert text.count("-{}-a & 1 &") == 3 and text.count("How it was measured.") == 1
    assert all(rf"$-${n}\\\scriptsize {{[}}$-${n + 1}, 0{{]}}" in text for n in range(1, 10))


def test_figures_show_the_runs_and_faces_only_on_request(tmp_path, trained):
    text = DEMO + '[[rows]]\nmethod = "fbp_diffusion"\n[[sweeps]]\ndiffusion.width = [8, 16]'
    folder = tmp_path / "w/results/s"

    def texts(pattern):
        root = ElementTree.parse(min(folder.glob(pattern))).getroot()
        return [text for text in root.itertext() if text]

    study(tmp_path, 'figures = ["faces"]\n' + text)
    assert next(folder.glob("faces-*.svg")).read_text().count("data:image/jpeg") == 15
    run = Run(tmp_path / "w" / sheet(tmp_path, "runs")[0]["Folder"])
    records = [{"stage": "diffusion", "epoch": e, "noise_loss": 1, "class_loss": 3, "loss": 1.5} for e in (1, 2)]
    (run.folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, records)))
    study(tmp_path, 'figures = ["shares", "confusion", "losses", "sweeps"]\n' + text, tables_only=True)

    assert not any("data:image" in file.read_text() for file in folder.glob("*.svg"))
    assert all(file.name in (folder / "tables.md").read_text() for file in folder.glob("*.svg"))
    assert f"Share of images, 1: {(run.dataset.labels == 0).mean():.1%}" in texts("shares-*")
    outputs = run.arrays("outputs")
    for panel, output in (("a", "before"), ("b", "after")):
        right = accuracy_score(run.dataset.labels[outputs["rows"]], outputs[output].argmax(1))
        assert f"{output.title()} the matrix: {right:.2%} right" in texts(f"confusion-*-{panel}.svg")
    assert {"Le, noise", "Lc, class", "L, total"} <= set(texts("losses-*"))
    assert f"fbp_diffusion, 16: {float(sheet(tmp_path, 'results')[1]['Accuracy (%)']):.4g}" in texts("sweeps-*")


def sample(seed, rows, skill=1.0):
    """Three classes, in which image i has the label i % 3."""
    labels, names = rows % 3, rows.astype(str)
    votes, scale = np.eye(3)[labels], Scale(("0", "1", "2"), (0, 1, 2))
    rng = np.random.default_rng(seed)
    probs, prior = (np.array([rng.dirichlet(1 + s * vote) for vote in votes]) for s in (skill, 0.5))
    outputs = {"probs": probs, "prior_probs": prior, "score": probs @ scale.values, "rows": rows}
    outputs |= {"prior_score": prior @ scale.values, "majority": np.zeros_like(rows), "unit": rows}
    return Sample(
        Dataset("toy", scale, names, names, votes, labels, labels.astype(float)),
        HeldOut(**outputs, before=probs, after=probs),
    )


def is_right(one):
    return one.outputs.probs.argmax(1) == one.data.labels


def test_one_run_a_side_gives_mcnemar_and_the_paired_t_test(monkeypatch):
    monkeypatch.setattr(resampling, "_RESAMPLES", 1000)
    rows = np.arange(300)
    a, b = sample(0, rows, 1.4), sample(1, rows)
    accuracy, loss = compare([(a, b)]).values()
    wins, losses = (is_right(a) & ~is_right(b)).sum(), (is_right(b) & ~is_right(a)).sum()
    assert accuracy.p == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert accuracy.estimate.value == pytest.approx((wins - losses) / 300)
    t_test = stats.ttest_rel(*(-np.log(one.outputs.probs[rows, rows % 3]) for one in (a, b)))
    assert loss.p == pytest.approx(t_test.pvalue)
    assert loss.estimate[1:] == pytest.approx(tuple(t_test.confidence_interval()), abs=0.02)
    assert [difference.p for difference in compare([(a, a)]).values()] == [1, 1]


def test_intervals_are_compared_where_both_sides_have_them():
    a, b = sample(0, np.arange(60)), sample(1, np.arange(60))
    truth = a.data.scores
    a = Sample(
        a.data,
        dataclasses.replace(
            a.outputs, low=truth - 1, high=truth + 1, prior_low=truth + 0.5, prior_high=truth + 1 + truth
        ),
    )
    assert compare([(a, a)], prior=True)["interval_score"].estimate.value == pytest.approx(2 - (1.5 + 20 * 0.5))
    assert "interval_score" in estimate([a]) and "interval_score" not in estimate([a, b])
    assert "interval_score" not in compare([(a, b)]) | compare([(b, a)])


def test_the_audit_is_scored_against_the_votes_that_training_did_not_see(tmp_path):
    rows = PANEL + 'name = "one"\nsettings.data.votes_per_image = 1\n'
    assert study(tmp_path, 'columns = ["audit", "total_time"]\n' + DEMO + rows) == 0
    (folder,) = (tmp_path / "w/cells/demo").iterdir()
    run = fbp_jax.load(folder)
    ranked, truth = list(Audit(run).rows()), dict(zip(run.dataset.files, run.dataset.labels, strict=True))
    wrong = [row["label"] != run.scale.names[truth[row["file"]]] for row in ranked]
    shown = sheet(tmp_path, "results")[0]
    assert float(shown["Audit's top fifth wrong (%)"]) == pytest.approx(100 * np.mean(wrong[: -(-len(wrong) // 5)]))
    assert float(shown["Audit's top fifth wrong (%) low"]) > 100 * np.mean(wrong)
    assert float(shown["All stages (s)"]) == pytest.approx(sum(run.metrics["seconds"].values()))


def test_the_sign_flip_test_equals_counting_every_flip():
    rng = np.random.default_rng(0)
    signs = np.array(list(itertools.product((-1, 1), repeat=9)))
    for gains in rng.integers(-2, 5, (20, 9)):
        assert sign_flip_p(gains) == pytest.approx((np.abs(signs @ gains) >= abs(gains.sum())).mean())


def test_a_seed_that_repeats_the_images_is_no_new_evidence():
    a, b = sample(0, np.arange(200), 1.4), sample(1, np.arange(200))
    assert estimate([a] * 3)["accuracy"] == pytest.approx(estimate([a])["accuracy"])
    for thrice, once in zip(compare([(a, b)] * 3).values(), compare([(a, b)]).values(), strict=True):
        assert (*thrice.estimate, thrice.p) == pytest.approx((*once.estimate, once.p))


def test_folds_add_evidence_as_the_binomial_says(monkeypatch):
    monkeypatch.setattr(resampling, "_RESAMPLES", 1000)
    folds = [sample(fold, np.arange(fold, 600, 2)) for fold in range(2)]
    value, low, high = estimate(folds)["accuracy"]
    assert value == pytest.approx(np.mean([is_right(fold).mean() for fold in folds]))
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(value * (1 - value) / 600), rel=0.12)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])
    assert holm([0.7, 0.8]) == pytest.approx([1, 1])
