"""The plumbing of the command line: declaring a command's arguments, parsing them, and how a command ends."""

import argparse
import contextlib
import dataclasses
import gc
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fbp_jax.core import cache
from fbp_jax.core.errors import FbpError, Stopped
from fbp_jax.settings.methods import METHODS
from fbp_jax.settings.presets import PRESETS
from fbp_jax.settings.reading import ReadOptions, flag, joined

Command = Callable[[argparse.Namespace], int | None]
Argument = Callable[[argparse.ArgumentParser], object]

_KEY = "--config."
_READ_FLAGS = [field for field in dataclasses.fields(ReadOptions) if "help" in field.metadata]
_REPEATABLE = ("where", "group_column", "ignore_columns")
_commands: dict[str, tuple[Command, Sequence[Argument]]] = {}


def command(name: str, *arguments: Argument) -> Callable[[Command], Command]:
    """Make a function the command `fbp NAME`. Its docstring is its help."""
    return lambda function: _commands.setdefault(name, (function, arguments))[0]


def argument(*names: str, **options: Any) -> Argument:
    return lambda parser: parser.add_argument(*names, **options)


def config_keys(parser: argparse.ArgumentParser) -> None:
    """`--config.KEY=VALUE`, collected in `args.overrides`."""
    parser.epilog = "Set any config key with --config.KEY=VALUE, such as --config.seed=1."
    parser.set_defaults(takes_keys=True)


def reading(parser: argparse.ArgumentParser) -> None:
    """The flags for reading a table, collected in `args.read` and `args.overrides`."""
    group = parser.add_argument_group("reading a table (needed only where it is ambiguous)")
    for field in _READ_FLAGS:
        name, text = flag(field.name), field.metadata["help"].replace("%", "%%")
        if isinstance(field.default, bool):
            group.add_argument(name, action="store_true", help=text)
        else:
            action = "append" if field.name in _REPEATABLE else "store"
            group.add_argument(name, action=action, metavar=field.name.split("_")[-1].upper(), help=text)


def recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE_OR_NAME", help=f"a config file, or one of: {', '.join(PRESETS)}")
    parser.add_argument("--method", metavar="NAME", help=f"one of: {', '.join(METHODS)}")
    config_keys(parser)
    reading(parser)


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """Importing JAX and tracing make so many lasting objects that looking for garbage among them slows a start."""
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fbp", description="Learn how a panel would rate a face.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (function, arguments) in _commands.items():
        sub = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__, allow_abbrev=False)
        sub.set_defaults(command=function, takes_keys=False)
        for add in arguments:
            add(sub)
    return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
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
    if overrides and not args.takes_keys:
        parser.error("a run's config is fixed, so this command takes no --config.KEY")
    args.read = {f.name: given for f in _READ_FLAGS if (given := getattr(args, f.name, None))}
    for name in args.read.keys() & _REPEATABLE:  # A condition may hold commas; the others are lists already.
        args.read[name] = joined(args.read[name]) if name == "where" else ",".join(args.read[name])
    args.overrides = overrides | {f"data.read.{name}": value for name, value in args.read.items()}
    return args


def run_command(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    args = _parse(arguments)
    log, handler = logging.getLogger("fbp_jax"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the failures that it also raises.
    try:
        with cache.job():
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
