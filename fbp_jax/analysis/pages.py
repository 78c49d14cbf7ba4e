"""Rendering the HTML templates. Whatever they print is escaped, unless it is `Markup`, as a chart is."""

import base64
import io
from pathlib import PureWindowsPath
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from fbp_jax.analysis.charts.svg import printable

GIST = "A score estimates one panel's opinion of a photo. It is no measure of a person."


def render(template: str, **values: Any) -> str:
    return ENVIRONMENT.get_template(template).render(values)


def data_url(photo: Image.Image) -> str:
    """The photo as a JPEG without metadata, to go inside a page."""
    photo.info.clear()
    photo.save(encoded := io.BytesIO(), "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def public_name(file: str) -> str:
    """A path that leads out of the data's folder tells of the machine it was on, so only its end is shown."""
    path = PureWindowsPath(file)  # It knows both slashes.
    return path.name if path.anchor or file.startswith(("~", "..")) else file


def _number(value: float | None, style: str = ",") -> str:
    return "\N{EN DASH}" if value is None else format(value, style)


ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("fbp_jax.analysis"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.filters |= {"number": _number, "public_name": public_name}
ENVIRONMENT.globals["gist"] = GIST
