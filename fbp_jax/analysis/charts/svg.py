"""Building SVG so that text stays text: whatever is not `Markup` is escaped."""

import re

from markupsafe import Markup, escape

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    return _NOT_IN_XML.sub("\ufffd", str(value))


def element(tag: str, /, *children: object, **attributes: object) -> Markup:
    """`font_size` is written `font-size`. A child or an attribute that is None is left out."""
    opening = tag
    for name, value in attributes.items():
        if value is not None:
            text = f"{value:.5g}" if isinstance(value, float) else printable(value)
            opening += f' {name.replace("_", "-")}="{escape(text)}"'
    content = (
        child if isinstance(child, Markup) else escape(printable(child)) for child in children if child is not None
    )
    return Markup(f"<{opening}>{''.join(content)}</{tag}>")
