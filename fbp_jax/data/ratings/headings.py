"""What a column's heading says. A heading can choose a column or raise a question, but never overrules values."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from fbp_jax.data.ratings.cells import BLANK, UNREADABLE, number

_RATER = (
    "rater|annotator|judge|participant|respondent|worker|user|voter|observer|reviewer|evaluator|coder|labell?er"
    "|assessor|expert|volunteer"
)
_RATING = "rating|score|label|class|vote|grade|stars?|response|answer|value|rate|bewertung"
_MEAN = "mean|average|avg|mos"
_ROLES = {
    "image": r"(image|img|photo|picture|pic|file|stimulus|stimuli|stim|face|bild|foto|datei|imagen)"
    r"( ?(file|path|name|id|no|number|url)){0,2}|path",
    "id": r"id|name|item( id)?|target|model|url",
    "rater": rf"({_RATER})( ?(id|name|no|number|code))?|response ?id|prolific ?p?id|pid",
    "subject": r"(subject|person|identity)( ?id)?",
    "group": r"group",
    "split": r"split|partition|subset|set",
    "trait": r"trait|question|attribute|dimension|criterion|variable|measure",
    "rating": rf"(answer )?({_RATING})",
    "mean": rf"(.* )?({_MEAN})( .*)?",
    "count": r"n|count|freq(uency)?|votes|total|(n|num|number|total|no)( of)? ?(votes|ratings|raters)"
    r"|(vote|rating|rater)s? count",
}
_METADATA = re.compile(
    r"\b(id|idx|index|unnamed|row|nr|age|sex|gender|male|female|race|ethnicity|country|language|education|time|timing"
    r"|timestamp|date|year|month|day|duration|seconds|ms|rt|latency|click|submit|trials?|block|order|session|batch|fold"
    r"|condition|version|status|progress|finished|consent|attention|latitude|longitude|width|height|size|weight|bmi"
    r"|comments?|notes|confidence|std|stdev|stddev|deviation|variance|var|sem|median|mode|sum|total|rank)\b"
    r"|^(number|[xy]( \d\d?)?)$|(^| )(sd|se|n|min|max)$|^(sd|se) \D"
)
_TRAIT = re.compile(
    r"\b(attr|atra|beaut|pretty|handsome|schon|trust|vertrau|domin|warm|compet|mascul|femin|health|happ|sad\b"
    r"|angry|threat|friend|intell|lik[ae]|cute|smil|symm|typical|young|youth|valence|arous|appeal|aesth|sympath)"
    r"|\w{3}(ness|ity|ive|ful|ous|able|keit|heit|itat)\b"
)
_STATISTIC = rf"{_MEAN}|totals?|sum|median|mode|count|std|st(d|andard)? ?dev\w*"
SUMMARY = re.compile(rf"((grand|overall|column) )?({_STATISTIC})( (rating|score|votes))?")
SUMMARY_OR_NAME = re.compile(SUMMARY.pattern + "|m|sd|se|n|min|max")  # These are also people's names and initials.
NUMBERED_RATER = re.compile(rf"(.* )?({_RATER}|subject|subj|sub|person|r|p|s|j) \d+")
COUNTING = re.compile(r"\b(counts?|freq|num|n|votes|stars?|share|pct|percent|prob)\b")
_POINT = re.compile(r"(?:\D*?[^\W\d_][_ .:-]?)?([-+]?\d{1,3})(?:[.,]0)?")


@lru_cache(maxsize=16384)
def words(name: str) -> str:
    """A name in lower-case words without accents: `#RaterID_2` becomes `rater id 2`."""
    name = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold()))


def role(name: str) -> str:
    """What a column of this name usually holds, or "". A remark, as in `Rating (1-7)`, is skipped."""
    name = words(re.sub(r"(?<=\S)\s*[(\[].*[)\]]$", "", name))
    return next((key for key, pattern in _ROLES.items() if re.fullmatch(pattern, name)), "")


def is_metadata(name: str) -> bool:
    """Whether the name speaks of something that is seldom a rating: an age, a time, a standard deviation."""
    return _METADATA.search(words(name)) is not None or role(name) == "count"


def traits_in(names: Iterable[str]) -> set[str]:
    """The parts of these names that speak of a rated trait."""
    return {match[0] for name in names if (match := _TRAIT.search(words(name)))}


def shape(name: str) -> str:
    """What numbered columns have in common: `rater #` for `Rater_12`."""
    return re.sub(r"\d+", "#", words(name))


def point_in(name: str) -> float:
    """The number that a column or folder is named for (`4`, `votes_4`, `4 stars`), or UNREADABLE."""
    value = float(match[1]) if (match := _POINT.fullmatch(name)) else number(name)
    return UNREADABLE if value is BLANK else value
