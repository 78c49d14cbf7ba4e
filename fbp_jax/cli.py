"""The `fbp` command: its arguments, and how it ends."""

import argparse
import dataclasses
import logging
import sys
from collections.abc import Callable, Sequence

from fbp_jax import api, commands
from fbp_jax.data.ratings.options import ReadOptions, flag, joined
from fbp_jax.errors import FbpError, Stopped
from fbp_jax.settings.methods import METHODS
from fbp_jax.settings.presets import PRESETS

_KEY = "--config."
_DATA = "one or more tables of ratings, a folder of tables or of class folders, or a known dataset's folder"
_READ_FLAGS = [field for field in dataclasses.fields(ReadOptions) if "help" in field.metadata]
_REPEATABLE = ("where", "group_column", "ignore_columns")


def _add_recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE_OR_NAME", help=f"a config file, or one of: {', '.join(PRESETS)}")
    parser.add_argument("--method", metavar="NAME", help=f"one of: {', '.join(METHODS)}")
    parser.epilog = "Set any config key with --config.KEY=VALUE, such as --config.prior.epochs=3."
    _add_reading(parser)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading a table (needed only where it is ambiguous)")
    for field in _READ_FLAGS:
        name, text = flag(field.name), field.metadata["help"].replace("%", "%%")
        if isinstance(field.default, bool):
            group.add_argument(name, action="store_true", help=text)
        else:
            action = "append" if field.name in _REPEATABLE else "store"
            group.add_argument(name, action=action, metavar=field.name.split("_")[-1].upper(), help=text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fbp", description="Learn how a panel would rate a face.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        function: Callable[[argparse.Namespace], int | None], name: str, *, run: bool = False
    ) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__, allow_abbrev=False)
        sub.set_defaults(command=function)
        if run:
            sub.add_argument("run", metavar="RUN", help="a run's folder")
        return sub

    sub = add(commands.train, "train")
    sub.add_argument("--data", dest="paths", metavar="PATH", nargs="+", action="extend", help=_DATA)
    sub.add_argument("--workdir", metavar="RUN", help="the run's folder (default: under runs/)")
    _add_recipe(sub)

    sub = add(commands.evaluate, "eval", run=True)
    other = "score this set instead, leaving the run's own figures alone; repeat it for several tables"
    sub.add_argument("--data", dest="paths", metavar="PATH", action="append", help=other)
    _add_reading(sub)

    sub = add(commands.prepare, "prepare")
    sub.add_argument("paths", metavar="PATH", nargs="+", help=_DATA)
    sub.add_argument("--out", metavar="FILE.csv", help="also write the data as it was read, a row for each image")
    sub.add_argument("--json", action="store_true", help="print one JSON object")
    _add_recipe(sub)

    sub = add(commands.fetch, "fetch")
    sub.add_argument("--data", dest="paths", metavar="PATH", nargs="+", action="extend", help=_DATA)
    _add_recipe(sub)

    sub = add(commands.predict, "predict", run=True)
    sub.add_argument("photos", nargs="+", metavar="PHOTO_OR_FOLDER")
    sub.add_argument("--out", metavar="FILE.csv", help="default: standard output")

    sub = add(commands.audit, "audit", run=True)
    sub.add_argument("--out", metavar="FILE.csv", help="default: audit.csv in the run's folder")

    sub = add(commands.report, "report", run=True)
    sub.add_argument("--faces", action="store_true", help="show the photos of the most doubtful labels")

    sub = add(commands.study, "study")
    sub.add_argument("file", metavar="FILE", help="a study file; see configs/studies/")
    sub.add_argument("--workdir", metavar="DIR", required=True)
    sub.add_argument("--data", metavar="PATH", help="use this data for every cell")
    sub.add_argument("--shard", metavar="I/N", help="run only part I of N, counted from 0, as in a job array")
    sub.add_argument("--tables-only", action="store_true", help="train nothing; write what the finished cells give")
    return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Arguments, with those that set config keys collected in `overrides`."""
    overrides, rest, words = {}, [], iter(arguments)
    for word in words:
        if word.startswith(_KEY):
            key, equals, value = word.removeprefix(_KEY).partition("=")
            overrides[key] = value if equals else next(words, "")
        elif word in ("--missing", "--scale"):
            rest.append(f"{word}={next(words, '')}")  # argparse would take -99,-98 for a flag
        else:
            rest.append(word)
    parser = _parser()
    args = parser.parse_args(rest)
    if overrides and args.command not in (commands.train, commands.prepare, commands.fetch, commands.study):
        parser.error("a run's config is fixed, so this command takes no --config.KEY")
    args.read = {f.name: given for f in _READ_FLAGS if (given := getattr(args, f.name, None))}
    for name in args.read.keys() & _REPEATABLE:  # A condition may hold commas; the others are lists already.
        args.read[name] = joined(args.read[name]) if name == "where" else ",".join(args.read[name])
    if "paths" in args:
        args.data, more = api.data_paths(args.paths) if args.paths else (None, {})
        args.read |= more
    args.overrides = overrides | {f"data.read.{name}": value for name, value in args.read.items()}
    return args


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parse(sys.argv[1:] if arguments is None else arguments)
    log, handler = logging.getLogger("fbp_jax"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the failures that it also raises.
    try:
        return args.command(args) or 0
    except BrokenPipeError:
        return 141
    except (FbpError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
