"""What people call their columns."""

import re
import unicodedata
from functools import lru_cache

from fbp_jax.data.readers.cells import UNREADABLE, number

_RATER = (
    "rater|annotator|judge|participant|respondent|worker|user|voter|observer|reviewer|evaluator|coder|labell?er"
    "|assessor|expert|volunteer"
)
_RATING = "rating|score|label|class|vote|grade|stars?|response|answer|value|rate|bewertung"
_MEAN = "mean|average|avg|mos"
_ROLES = {
    "image": r"(image|img|photo|picture|pic|file|stimulus|stimuli|stim|face|bild|foto|datei|imagen)"
    r"( ?(file|path|name|id|no|number|url)){0,2}|path",
    "maybe image": r"id|name|item( id)?|target|model|url",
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
# Any of these words makes a column a fact about the row, and never a rating.
_BOOKKEEPING = re.compile(
    r"\b(id|idx|index|unnamed|row|nr|age|sex|gender|male|female|race|ethnicity|country|language|education"
    r"|time|timing|timestamp|date|year|month|day|duration|seconds|ms|rt|latency|click|submit|trial|block|order"
    r"|session|batch|fold|condition|version|status|progress|finished|consent|attention|latitude|longitude"
    r"|address|email|width|height|size|weight|bmi|comments?|notes?|remarks?|confidence|std|stdev|stddev"
    r"|deviation|variance|var|sem|median|mode|sum|total|rank)\b"
    r"|^(|number|x|y)$|.+ (sd|se|n|min|max|no)$|^(sd|se) \D"
)
_TRAIT = re.compile(
    r"\b(attr|atra|beaut|pretty|handsome|sch[o]n|trust|vertrau|domin|warm|compet|mascul|femin|health|happ|sad\b"
    r"|angry|threat|friend|intell|lik[ae]|cute|smil|symm|typical|young|youth|valence|arous|appeal|aesth|sympath)"
    r"|\w{3}(ness|ity|ive|ful|ous|able|keit|heit|itat)\b"
)
_SCALE_WORD = re.compile(
    r"\b(low|mid|medium|high|good|bad|poor|fair|excellent|ugly|plain|(dis)?agree|neutral|yes|no|very|one|two)\b"
)
_SUMMARY = re.compile(
    rf"((grand|overall|column) )?({_MEAN}|totals?|sum|median|mode|count|std|stdev|summe|gesamt|mittelwert)"
    r"( (rating|score|votes))?|standard deviation"
)
_POINT = re.compile(
    rf"(?:(?:{_RATING}|votes|ratings|count|freq|num|n|rated|of|share|pct|percent|prob|p|r|c|x)[_ .:-]*?)*"
    r"([-+]?\d{1,3})(?:[.,]0)?"
)
RATER_PREFIX = re.compile(rf"\b({_RATER}|subject|subj|sub|person|r|p|s|j) \d+$")
COUNTING = re.compile(r"\b(counts?|freq|num|n|votes|stars?|share|pct|percent|prob)\b")
# These are also people's names and initials, so they summarise only beside a mean.
SHORT_SUMMARIES = ("min", "max", "sd", "se")


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """A name in lower-case words without accents: `#RaterID_2` becomes `rater id 2`."""
    name = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold()))


def role(name: str) -> str:
    """What a column of this name usually holds, or "". A remark, as in `Rating (1-7)`, is skipped."""
    name = words(re.sub(r"(?<=\S)\s*[(\[].*[)\]]$", "", name))
    return next((key for key, pattern in _ROLES.items() if re.fullmatch(pattern, name)), "")


def is_bookkeeping(name: str) -> bool:
    return _BOOKKEEPING.search(words(name)) is not None


def is_summary(name: str) -> bool:
    return _SUMMARY.fullmatch(words(name)) is not None


def is_scale_word(name: str) -> bool:
    return _SCALE_WORD.search(words(name)) is not None


def trait_in(name: str) -> str:
    """The part of a name that speaks of a rated trait, or ""."""
    match = _TRAIT.search(words(name))
    return match[0] if match else ""


def shape(name: str) -> str:
    """What numbered columns have in common: `rater #` for `Rater_12`."""
    return re.sub(r"\d+", "#", words(name))


def point_in(name: str) -> float:
    """The point that a column or folder is named for (`4`, `votes_4`, `4 stars`), or UNREADABLE."""
    match = _POINT.fullmatch(name.casefold().replace("-", " ") if re.search(r"[a-zA-Z]-", name) else name.casefold())
    value = float(match[1]) if match else number(name)
    return value if value == value else UNREADABLE
