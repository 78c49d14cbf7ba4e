"""What the text of one cell means."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

BLANK = math.nan
UNREADABLE = math.inf

IMAGE_SUFFIX = r"\.(?:jpe?g|jfif|png|webp|hei[cf]|avif|bmp|tiff?|gif|p[gp]m)"
_IMAGE_NAME = re.compile(IMAGE_SUFFIX + "$", re.IGNORECASE)
_NO_ANSWER = re.compile(
    r"|[-.?\u2013\u2014]+|<?n[./]?a\.?>?|nan|null|none|missing|skip(ped)?|no (answer|response|rating)"
    r"|not (applicable|rated|answered)|(i )?(don.?t|do not) know|prefer not to \w+|#[a-z/0]+[!?]?"
)
_PLAIN = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d{1,2})?")
_WRAPPED = re.compile(r"""[\[{]+(?:"[^"]*": ?)?["']?([^"',]*?)["']?[\]}]+""")  # [{"rating": 4}] or ['4']
_ANCHOR = r"(?P<anchor>[^\W\d_][^\d?]{0,40}?)"
_POINT = r"(?P<point>[-+]?\d{1,3})"
_ANCHORED = (
    re.compile(rf"{_POINT}[-\u2013\u2014:=.()_ ]+{_ANCHOR}\)?"),  # 4 - attractive
    re.compile(rf"{_ANCHOR}( ?\(| [-\u2013=] |: |\n){_POINT}\)?"),  # attractive (4)
)


def fold(text: str) -> str:
    """One spelling for texts that differ in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def has_image_suffix(text: str) -> bool:
    return _IMAGE_NAME.search(text) is not None


def is_number(text: str) -> bool:
    return _PLAIN.fullmatch(text.lower()) is not None


@functools.lru_cache(2**16)  # Each trait of a table asks about the same cells.
def number(text: str) -> float:
    """The cell's number, also with a decimal comma or beside a scale's anchor; else BLANK or UNREADABLE."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-").removesuffix("%").strip()
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if _NO_ANSWER.fullmatch(text):
        return BLANK
    for pattern in _ANCHORED:
        if match := pattern.fullmatch(text):
            return BLANK if _NO_ANSWER.fullmatch(match["anchor"].strip()) else float(match["point"])
    return number(match[1]) if (match := _WRAPPED.fullmatch(text)) else UNREADABLE


def spell(value: float) -> str:
    """A number as a person would write it: 4, not 4.0."""
    return f"{value + 0.0:.15g}"


def some(texts: Iterable[object], most: int = 8) -> str:
    """A list for use inside a sentence. A long one keeps its start and its end."""
    shown = [repr(str(text)) for text in texts]
    if len(shown) > most + 1:
        shown[most - 1 : -1] = [f"{len(shown) - most:,} more"]
    return ", ".join(shown)


def one_spelling(texts: Iterable[str]) -> np.ndarray:
    """The texts, with those that differ only in case or a last full stop spelled like the first of them."""
    first: dict[str, str] = {}
    return np.array([first.setdefault(fold(text).rstrip("."), text) for text in texts], object)
