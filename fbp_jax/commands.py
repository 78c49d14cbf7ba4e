"""What each `fbp` command does. Each imports only what it needs, and its docstring is its help."""

import json
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fbp_jax import api, predictions
from fbp_jax.data.dataset import Dataset
from fbp_jax.errors import FbpError
from fbp_jax.run import load
from fbp_jax.settings.resolve import resolve
from fbp_jax.sheets import write_csv, write_rows
from fbp_jax.storage import cache_dir
from fbp_jax.summary import describe

log = logging.getLogger("fbp_jax")


def train(args: Namespace) -> None:
    """Train and evaluate a model. Run again, the same command resumes."""
    run = api.train(args.config, data=args.data, workdir=args.workdir, method=args.method, overrides=args.overrides)
    _print_once(f"{describe(run.metrics)}\nThe run is in {run.folder}")


def evaluate(args: Namespace) -> None:
    """Restore a run and score it again."""
    run = load(args.run)

    from fbp_jax import evaluation

    _print_once(describe(evaluation.evaluate(run, args.data, args.read)))


def prepare(args: Namespace) -> None:
    """Check and cache a dataset, and print how it was read."""
    from fbp_jax.data import prepare

    config = _config(args)
    dataset = prepare.read(config)
    out = _output_file(args.out, _reading_columns(dataset)) if args.out else None
    if out and out.exists() and any(out.samefile(path) for path in map(os.path.expanduser, args.paths)):
        raise FbpError(f"{args.out} is the table being read. Choose another --out.")
    try:
        prepared = prepare.prepare(dataset, config)
        dataset = prepared.dataset
    finally:  # What the ratings say is worth seeing even if images are missing.
        print(_describe_dataset(dataset, args.json))
    if out:
        _write_reading(out, dataset, prepared.warnings)


def fetch(args: Namespace) -> None:
    """Download a config's weights and prepare its data, for nodes without a network."""
    from fbp_jax.data import prepare
    from fbp_jax.features import sources
    from fbp_jax.model import check_parts
    from fbp_jax.models.weights import fetch_weights

    config = _config(args)
    check_parts(config)
    for source in sources(config).values():
        if source.pretrained:
            fetch_weights(source.name, source.weights)
    if config.data.path or config.data.name:
        prepare.prepare(prepare.read(config), config)
    print(f"Ready in {cache_dir()}")


def predict(args: Namespace) -> int:
    """Score photos. Exits 1, after writing every row, if a file could not be read."""
    run = load(args.run)
    columns = [*predictions.columns(run.scale), "warning", "error"]
    out = _output_file(args.out, columns) if args.out else None
    made = run.predict(args.photos)
    if not made:
        raise FbpError(f"There are no photos in {', '.join(args.photos)}.")
    rows = (prediction.row() for prediction in made)
    if out:
        write_csv(out, columns, rows)
    else:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        write_rows(sys.stdout, columns, rows)
    errors, warnings = sum(bool(p.error) for p in made), sum(bool(p.warning) for p in made)
    log.info("Scored %d of %d photos, %d with a warning.", len(made) - errors, len(made), warnings)
    return int(errors > 0)


def audit(args: Namespace) -> None:
    """Rank the training labels, the most doubtful first."""
    from fbp_jax import audit

    run = load(args.run)
    print(audit.write(run, _output_file(args.out, audit.COLUMNS) if args.out else run.folder / "audit.csv"))


def report(args: Namespace) -> None:
    """Write one self-contained report.html into the run's folder."""
    from fbp_jax.report import write_report

    print(f"Wrote {write_report(load(args.run), faces=args.faces)}")


def study(args: Namespace) -> int:
    """Run a grid of methods, datasets, folds and seeds, and write its tables and figures."""
    from fbp_jax.study import run_study

    overrides = args.overrides | ({"data.path": args.data} if args.data else {})
    return run_study(Path(args.file), Path(args.workdir), overrides, shard=args.shard, tables_only=args.tables_only)


def _config(args: Namespace) -> ConfigDict:
    return resolve(args.config, data=args.data, method=args.method, overrides=args.overrides)


def _print_once(text: str) -> None:
    from fbp_jax.devices import is_main

    if is_main():
        print(text)


def _output_file(name: str, columns: Sequence[str]) -> Path:
    """A path for a CSV file, checked before the work. It replaces only an earlier file of the same kind."""
    path = Path(name).expanduser()
    if path.is_dir() or (path.exists() and not path.is_file()):
        raise FbpError(f"--out needs a file's name, and {name} is not one.")
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(10_000).strip().replace('"', "").split(",")
        if path.stat().st_size and (header[:2], header[-1]) != ([*columns[:2]], columns[-1]):
            raise FbpError(f"{name} holds something else than this command's results. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _reading_columns(dataset: Dataset) -> list[str]:
    own = ["file", "path", "trait", "votes", "mean_rating"]
    groups = [f"group {name}" if name in (*own, "warning") else name for name in dataset.groups_by_column]
    return [*own, *groups, "warning"]


def _write_reading(path: Path, dataset: Dataset, warnings: np.ndarray) -> None:
    """The data as it was read, a row for each image."""
    votes = [None] * len(dataset) if dataset.kind == "means" else dataset.votes.sum(1).astype(float).round(2).tolist()
    own = [dataset.files, dataset.paths, [dataset.trait] * len(dataset), votes, dataset.scores.tolist()]
    columns, rows = _reading_columns(dataset), zip(*own, *dataset.groups_by_column.values(), warnings, strict=True)
    write_csv(path, columns, (dict(zip(columns, row, strict=True)) for row in rows))


def _describe_dataset(dataset: Dataset, as_json: bool) -> str:
    if as_json:
        facts = {"name": dataset.name, "images": len(dataset), "class_counts": dataset.class_counts}
        return json.dumps(facts | {"notes": dataset.notes})
    counts = dataset.class_counts
    classes = f"Images in classes {' / '.join(counts)}: {' / '.join(f'{n:,}' for n in counts.values())}"
    return "\n".join([*dataset.notes, f"{len(dataset):,} images.", classes])
