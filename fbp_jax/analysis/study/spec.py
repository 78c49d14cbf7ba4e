"""A study file, read and checked. `docs/studies.md` describes it."""

import difflib
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from fbp_jax.analysis.study.columns import BASELINES, COLUMNS, USUAL
from fbp_jax.core.errors import FbpError
from fbp_jax.settings.config import flatten
from fbp_jax.settings.presets import PRESETS

FIGURES = ("shares", "faces", "confusion", "losses", "sweeps")

_NUMBER = (int, Decimal)  # Decimals keep a cited figure's digits, such as the last of 78.60.
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
    list: "a list in [ ]",
    _NUMBER: "a number",
}
_SECTIONS: dict[str, dict[str, Any]] = {
    "datasets": {"name": str, "config": str, "data": str, "settings": dict},
    "conditions": {"name": str, "settings": dict},
    "rows": {"name": str, "method": str, "reference": str, "note": str, "settings": dict},
    "published": {"name": str, "dataset": str, "source": str} | dict.fromkeys(COLUMNS, _NUMBER),
}
_LISTS = {"folds": int, "seeds": int, "columns": str, "figures": str, "sweeps": dict}
_TOP = {"title": str, "note": str, "reference": str, "groups": bool, "settings": dict}
_OWN_PLACE = {"method": "a row's `method`", "data.path": "a dataset's `data`"}


@dataclass(frozen=True)
class Variant:
    """A dataset, a condition or a row: a name for some settings."""

    name: str
    settings: Mapping[str, Any]
    config: str = ""  # of a dataset
    reference: str = ""  # of a row: the row that it is tested against
    note: str = ""


@dataclass(frozen=True)
class Study:
    title: str
    note: str
    settings: Mapping[str, Any]
    datasets: list[Variant]
    conditions: list[Variant]
    rows: list[Variant]
    sweeps: list[dict[str, list[Any]]]  # Each has tables of its own. Its keys are crossed.
    repeats: dict[str, list[int]]  # the values of "data.fold" and "seed" that figures are averaged over
    columns: list[str]
    groups: bool
    figures: list[str]
    published: list[dict[str, Any]]


def slug(name: str) -> str:
    """A name as part of a file's name."""
    return re.sub(r"\W+", "-", name.casefold()).strip("-")[:60] or "unnamed"


def read_study(file: Path) -> Study:
    if not file.is_file():
        raise FbpError(f"There is no study file {file}. See configs/studies/ for examples.")
    try:
        return _study(tomllib.loads(file.read_text(encoding="utf-8-sig"), parse_float=Decimal), file)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FbpError(f"{file} is not a TOML file in UTF-8: {error}") from None
    except FbpError as error:
        raise FbpError(f"{file}: {error}") from None


def _study(raw: dict[str, Any], file: Path) -> Study:
    lists = _LISTS | dict.fromkeys(_SECTIONS, dict)
    for section in (*_SECTIONS, "sweeps"):
        if isinstance(raw.get(section), dict):
            raise FbpError(f"write [[{section}]], with double brackets, above each of the {section}.")
    _check_keys(raw, _TOP | dict.fromkeys(lists, list), "the study")
    for key, kind in lists.items():
        _check_list(raw.get(key, []), kind, key)
    for section, kinds in _SECTIONS.items():
        for number, item in enumerate(raw.get(section, []), 1):
            _check_keys(item, kinds, f"[[{section}]] number {number}")
    for key, known in (("columns", COLUMNS), ("figures", FIGURES)):
        for name in raw.get(key, []):
            _require_known(name, known, key)
    if not raw.get("datasets") or not raw.get("rows"):
        raise FbpError("a study needs at least one [[datasets]] and one [[rows]].")
    if not all("name" in cited and cited.keys() & COLUMNS.keys() for cited in raw.get("published", [])):
        raise FbpError("each [[published]] needs a name and a figure, such as accuracy = 78.60.")

    repeats = {key: raw[name] for name, key in (("folds", "data.fold"), ("seeds", "seed")) if raw.get(name)}
    taken = _OWN_PLACE | dict.fromkeys(repeats, "`folds` or `seeds`")
    sweeps = [_sweep(sweep, taken) for sweep in raw.get("sweeps", [])]
    taken |= {key: "[[sweeps]]" for key in sweeps[0] if all(key in s for s in sweeps)} if sweeps else {}
    datasets = [_dataset(item, taken, file.parent) for item in raw["datasets"]]
    conditions = [Variant(c.get("name", ""), _settings(c, taken)) for c in raw.get("conditions", [])]
    rows = [_row(item, taken, raw.get("reference", "")) for item in raw["rows"]]
    for section, choices in (("datasets", datasets), ("conditions", conditions), ("rows", rows)):
        _check_names([choice.name for choice in choices], section)
    for reference in filter(None, (row.reference for row in rows)):
        _require_known(reference, [row.name for row in rows], "reference")
    if "sweeps" in raw.get("figures", []) and not sweeps:
        raise FbpError('the figure "sweeps" needs at least one [[sweeps]].')
    return Study(
        title=raw.get("title", file.stem),
        note=raw.get("note", ""),
        settings=_settings(raw, taken),
        datasets=datasets,
        conditions=conditions or [Variant("", {})],
        rows=rows,
        sweeps=sweeps or [{}],
        repeats=repeats,
        columns=list(dict.fromkeys([*raw.get("columns", USUAL), *BASELINES])),
        groups=raw.get("groups", False),
        figures=raw.get("figures", ["sweeps"] if sweeps else []),
        published=raw.get("published", []),
    )


def _dataset(item: dict[str, Any], taken: Mapping[str, str], folder: Path) -> Variant:
    if not item.get("config") and not item.get("data"):
        raise FbpError("each [[datasets]] needs a config, or data, or both.")
    config, settings = item.get("config") or "own", _settings(item, taken)
    for key, path in (
        ("data.path", item.get("data")),
        ("data.read.images", settings.get("data.read.images")),
    ):
        if path:
            settings[key] = str(folder / Path(str(path)).expanduser())
    name = item.get("name", Path(item.get("data") or config).stem)
    beside = folder / Path(config).expanduser()
    return Variant(name, settings, config=str(beside) if config not in PRESETS and beside.suffix else config)


def _row(item: dict[str, Any], taken: Mapping[str, str], reference: str) -> Variant:
    return Variant(
        item.get("name", item.get("method", "")),
        _settings(item, taken) | ({"method": item["method"]} if "method" in item else {}),
        reference=item.get("reference", reference),
        note=item.get("note", ""),
    )


def _sweep(item: dict[str, Any], taken: Mapping[str, str]) -> dict[str, list[Any]]:
    sweep = _dotted(item, taken)
    if not sweep or not all(isinstance(values, list) and values for values in sweep.values()):
        raise FbpError("[[sweeps]] gives config keys lists of values, such as diffusion.width = [64, 128].")
    for key, values in sweep.items():
        if len(set(map(str, values))) < len(values) or any(isinstance(v, list | dict) for v in values):
            raise FbpError(f"the sweep of {key} needs a plain list with each value once.")
    return sweep


def _settings(item: dict[str, Any], taken: Mapping[str, str]) -> dict[str, Any]:
    settings = _dotted(item.get("settings", {}), taken)
    for key, value in settings.items():
        if isinstance(value, list):
            raise FbpError(f"the setting {key} takes one value. To try several, put it under [[sweeps]].")
    return settings


def _dotted(table: dict[str, Any], taken: Mapping[str, str]) -> dict[str, Any]:
    flat = flatten(table)
    for key in flat.keys() & taken.keys():
        raise FbpError(f"{key} is set by {taken[key]}, and cannot be a setting as well.")
    return flat


def _check_keys(table: dict[str, Any], kinds: Mapping[str, Any], where: str) -> None:
    for key, value in table.items():
        if key not in kinds and key in _TOP | _LISTS:
            raise FbpError(f"{key} is in {where}. Move it to the top, above the first line in [ ].")
        _require_known(key, kinds, f"the keys of {where}")
        _check_kind(value, kinds[key], f"{key} of {where}")


def _check_list(values: list[Any], kind: type, key: str) -> None:
    for place, value in enumerate(values):
        _check_kind(value, kind, f"each of {key}")
        if value in values[:place] and key not in _SECTIONS:
            raise FbpError(f"{key} has {value!r} twice.")


def _check_kind(value: Any, kind: Any, what: str) -> None:
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        raise FbpError(f"{what} must be {_KINDS[kind]}, not {value}.")


def _check_names(names: list[str], section: str) -> None:
    for place, name in enumerate(names):
        if not name.strip():
            raise FbpError(f"[[{section}]] number {place + 1} needs a name.")
        # A dataset's name is also that of its folder, which has no case or punctuation.
        if name in names[:place] or (section == "datasets" and slug(name) in map(slug, names[:place])):
            raise FbpError(f"two of the {section} are called {name!r}. Give each a name of its own.")


def _require_known(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
        raise FbpError(f"{name!r} is not a choice for {what}. {hint}")
