"""Each `fbp` command: its arguments, and what it does. Each imports only what it needs."""

import atexit
import gc
import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from fbp_jax.apps.arguments import argument, command, config_keys, reading, recipe, run_command, seldom_collecting
from fbp_jax.core import cache, predictions
from fbp_jax.core.errors import FbpError
from fbp_jax.core.publishing import output_file
from fbp_jax.core.sheets import write_csv, write_rows
from fbp_jax.core.storage import cache_dir
from fbp_jax.data.feature_file import SUFFIX, write_features
from fbp_jax.runs.run import load
from fbp_jax.runs.summary import cautions, describe
from fbp_jax.settings.resolve import resolve

log = logging.getLogger("fbp_jax")

_ABOUT_DATA = "one or more tables of ratings, a folder of tables or of class folders, or a known dataset's folder"
_DATA = argument("--data", metavar="PATH", nargs="+", help=_ABOUT_DATA)
_FEATURES = argument("--features", metavar="FILE.npz", help="the images' features, from any model, in place of photos")
_RUN = argument("run", metavar="RUN", help="a run's folder")


def main(arguments: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # This spares Python a last search for garbage, which is slow once JAX is loaded.
    return run_command(sys.argv[1:] if arguments is None else arguments)


@command(
    "train",
    _DATA,
    _FEATURES,
    argument("--workdir", metavar="RUN", help="the run's folder (default: under runs/)"),
    argument("--review", metavar="FILE", help="leave out the images and raters that a review.csv excludes"),
    recipe,
)
def train(args: Namespace) -> None:
    """Train and evaluate a model. Run again, the same command resumes."""
    from fbp_jax.runs.training import train

    overrides = args.overrides | ({"data.review": args.review} if args.review else {})
    run = train(
        args.config,
        data=args.data,
        features=args.features,
        workdir=args.workdir,
        method=args.method,
        overrides=overrides,
    )
    _print_once(f"{describe(run.metrics)}\nThe run is in {run.folder}")


@command(
    "eval",
    _RUN,
    argument("--data", metavar="PATH", action="append", help="score this set instead; repeat it for several tables"),
    _FEATURES,
    reading,
)
def evaluate(args: Namespace) -> None:
    """Restore a run and score it again."""
    run = load(args.run)

    from fbp_jax.runs.evaluation import evaluate

    found = evaluate(run, args.data, args.read, args.features)
    _print_once("\n".join([describe(found), *cautions(found)]))


@command(
    "prepare",
    argument("data", metavar="PATH", nargs="+", help=_ABOUT_DATA),
    argument("--out", metavar="FILE.csv", help="also write the data as it was read, a row for each image"),
    argument("--json", action="store_true", help="print one JSON object"),
    recipe,
)
def prepare(args: Namespace) -> None:
    """Check and cache a dataset, and print how it was read."""
    from fbp_jax.data import account, prepare, traits

    config = _config(args)
    datasets = traits.read_traits(config)
    out, whole = output_file(args.out, account.columns(datasets)) if args.out else None, traits.all_images(datasets)
    if out and out.exists() and any(out.samefile(Path(path).expanduser()) for path in args.data):
        raise FbpError(f"{args.out} is the table being read. Choose another --out.")
    try:
        prepared = prepare.prepare(whole, config)
        each = [own for own, _ in traits.by_trait(prepared, datasets)]
        whole, datasets = prepared.dataset, [own.dataset for own in each]
    finally:  # What the ratings say is worth seeing even if images are missing.
        print((account.as_json if args.json else account.as_text)(whole, datasets))
    if out:
        write_csv(out, account.columns(datasets), account.rows(each))


@command("fetch", _DATA, recipe)
def fetch(args: Namespace) -> None:
    """Download a config's weights and prepare its data, for nodes without a network."""
    from fbp_jax.data import prepare, traits
    from fbp_jax.engine.features import sources
    from fbp_jax.model import check_parts
    from fbp_jax.models.weights import fetch_weights

    config = _config(args)
    check_parts(config)
    for source in sources(config).values():
        if source.pretrained and not source.run:
            fetch_weights(source.name, source.weights)
    cache.keep_weights()
    if config.data.path or config.data.name:
        prepare.prepare(traits.all_images(traits.read_traits(config)), config)
    print(f"Ready in {cache_dir()}")


@command(
    "cache",
    argument("--clear", metavar="KIND", nargs="*", help="remove these kinds, or all, but for what running jobs use"),
)
def show_cache(args: Namespace) -> None:
    """Show what the cache holds, or empty it."""
    if args.clear is not None:
        print(cache.clear(args.clear))
    print(cache.describe())


@command(
    "predict",
    _RUN,
    argument("photos", nargs="*", metavar="PHOTO_OR_FOLDER", help="or one .npz file of features"),
    _FEATURES,
    argument("--out", metavar="FILE.csv", help="default: standard output"),
    argument("--panel-size", metavar="N", type=float, help="intervals for the mean of N new votes; inf for everyone's"),
    argument("--votes", action="store_true", help="add the share of the votes that each class would get"),
)
@seldom_collecting()
def predict(args: Namespace) -> int:
    """Score photos. Exits 1, after writing every row, if a file could not be read."""
    if len(args.photos) == 1 and args.photos[0].lower().endswith(SUFFIX) and not args.features:
        args.features = args.photos.pop()
    run = load(args.run)
    columns = predictions.columns([part.scale for part in run.traits], votes=args.votes)
    out = output_file(args.out, columns) if args.out else None
    made = run.predict(args.photos or None, features=args.features, panel_size=args.panel_size)
    if not made:
        raise FbpError(f"There are no photos in {', '.join(args.photos)}.")
    rows = (prediction.row(votes=args.votes) for prediction in made)
    if out:
        write_csv(out, columns, rows)
    else:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        write_rows(sys.stdout, columns, rows)
    made = made[:: len(run.traits)]
    errors, warnings = sum(bool(p.error) for p in made), sum(bool(p.warning) for p in made)
    log.info("Scored %d of %d photos, %d with a warning.", len(made) - errors, len(made), warnings)
    return int(errors > 0)


@command(
    "features",
    argument("photos", nargs="+", metavar="PHOTO_OR_FOLDER"),
    argument("--out", metavar="FILE.npz", required=True),
    argument("--run", metavar="RUN", help="use this run's backbone and framing"),
    argument("--config", metavar="FILE_OR_NAME", help="use this config's (default: those of the default recipe)"),
    config_keys,
)
def features(args: Namespace) -> int:
    """Write photos' features. Exits 1, after writing the others', if a file could not be read."""
    out = Path(args.out).expanduser()
    if out.suffix.lower() != SUFFIX or out.is_dir():
        raise FbpError(f"--out needs the name of an {SUFFIX} file, and {args.out} is not one.")
    if args.run and (args.config or args.overrides):
        raise FbpError("A run's config is fixed. Give either --run or a config.")

    from fbp_jax.runs import extraction

    photos = extraction.distinct_photos(args.photos)
    out.parent.mkdir(parents=True, exist_ok=True)
    if args.run:
        found = extraction.of_run(load(args.run), photos)
    else:
        found = extraction.of_recipe(resolve(args.config or "own", overrides=args.overrides), photos)
    write_features(out, found)
    print(f"Wrote {found.values.shape[1]:,} features for each of {len(found.names):,} photos to {out}")
    return int(len(found.names) < len(photos))


@command(
    "export",
    _RUN,
    argument("--out", metavar="FILE.onnx_OR_FOLDER", required=True, help="a model for ONNX Runtime, or a run to share"),
    argument("--precision", choices=("int8", "float32"), help="of an ONNX model's weights (default: int8)"),
)
def export(args: Namespace) -> None:
    """Write the model alone, without any vote, rater's name or path."""
    from fbp_jax.runs.export import export

    print(f"Wrote {export(load(args.run), args.out, precision=args.precision)}")


@command("audit", _RUN, argument("--out", metavar="FILE.csv", help="default: audit.csv in the run's folder"))
def audit(args: Namespace) -> None:
    """Rank the training labels, the most doubtful first."""
    from fbp_jax.analysis import audit

    run = load(args.run)
    print(audit.write(run, output_file(args.out or run.folder / "audit.csv", audit.COLUMNS)))


@command(
    "distil",
    _RUN,
    argument("--workdir", metavar="SMALL", required=True, help="the student's folder"),
    argument("--unrated", metavar="PHOTO_OR_FOLDER", nargs="+", default=(), help="more photos to teach on"),
    config_keys,
)
def distil(args: Namespace) -> None:
    """Teach a small, quick network from a run. Run again, the same command resumes."""
    from fbp_jax.runs.distillation import distil

    run = distil(load(args.run), args.workdir, unrated=args.unrated, overrides=args.overrides)
    _print_once(f"{describe(run.metrics)}\nThe run is in {run.folder}")


@command("report", _RUN, argument("--faces", action="store_true", help="show the photos of the most doubtful labels"))
def report(args: Namespace) -> None:
    """Write one self-contained report.html into the run's folder."""
    from fbp_jax.analysis.report import write_report

    print(f"Wrote {write_report(load(args.run), faces=args.faces)}")


@command(
    "serve",
    argument("run", metavar="RUN", nargs="?", help="a run to score with and review (default: the demo, or none)"),
    argument("--rate", metavar="PHOTOS", help="a folder of photos to collect votes on"),
    argument("--votes", metavar="FILE.csv", help="where those votes go"),
    argument("--question", metavar="TEXT", help="what the raters are asked"),
    argument("--scale", metavar="LOW..HIGH", help="the lowest and highest rating (default: the run's, or 1..5)"),
    argument("--host", metavar="ADDRESS", help="listen there, such as on 0.0.0.0, behind links with secret tokens"),
    argument("--port", metavar="N", type=int, default=8765, help="default: 8765; 0 takes a free one"),
)
def serve(args: Namespace) -> None:
    """Open a local page to score photos, review a run's labels and collect votes."""
    from fbp_jax.apps.serve.options import Options
    from fbp_jax.apps.serve.server import serve

    serve(Options(args.run, args.rate, args.votes, args.question, args.scale), args.host, args.port)


@command(
    "study",
    argument("file", metavar="FILE", help="a study file; see configs/studies/"),
    argument("--workdir", metavar="DIR", required=True),
    argument("--data", metavar="PATH", help="use this data for every cell"),
    argument("--shard", metavar="I/N", help="run only part I of N, counted from 0, as in a job array"),
    argument("--tables-only", action="store_true", help="train nothing; write what the finished cells give"),
    config_keys,
)
def study(args: Namespace) -> int:
    """Run a grid of methods, datasets, folds and seeds, and write its tables and figures."""
    from fbp_jax.analysis.study import run_study

    overrides = args.overrides | ({"data.path": args.data} if args.data else {})
    return run_study(Path(args.file), Path(args.workdir), overrides, shard=args.shard, tables_only=args.tables_only)


def _config(args: Namespace) -> ConfigDict:
    return resolve(args.config, data=args.data, method=args.method, overrides=args.overrides)


def _print_once(text: str) -> None:
    from fbp_jax.engine.devices import is_main

    if is_main():
        print(text)
