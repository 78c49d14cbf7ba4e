"""Building HTML and SVG so that text stays text: whatever is not `Markup` is escaped."""

import html
import re

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_VOID = {"img", "meta"}


class Markup(str):
    """Finished markup, which goes into an element as it is."""


def _escape(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(_NOT_IN_XML.sub("\ufffd", str(value)))


def join(*children: object) -> Markup:
    """The children in order, without those that are None."""
    return Markup("".join(_escape(child) for child in children if child is not None))


def element(tag: str, /, *children: object, **attributes: object) -> Markup:
    """`class_` is written `class`, and `font_size` `font-size`. An attribute that is None is left out."""
    opening = tag
    for name, value in attributes.items():
        if value is not None:
            text = f"{value:.5g}" if isinstance(value, float) else str(value)
            opening += f' {name.rstrip("_").replace("_", "-")}="{_escape(text)}"'
    return Markup(f"<{opening}/>" if tag in _VOID else f"<{opening}>{join(*children)}</{tag}>")
