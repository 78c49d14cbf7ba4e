"""From the command's options to the screens that they ask for."""

import dataclasses
import logging
import math
from contextlib import ExitStack
from pathlib import Path

from fbp_jax.apps.serve.ballot import Ballot
from fbp_jax.apps.serve.decisions import Decisions
from fbp_jax.apps.serve.rate import RateScreen
from fbp_jax.apps.serve.review import ReviewScreen
from fbp_jax.apps.serve.score import ScoreScreen
from fbp_jax.apps.serve.turns import Priorities, Turns
from fbp_jax.apps.serve.vote_file import VoteFile
from fbp_jax.apps.serve.web import Screen
from fbp_jax.core.errors import FbpError
from fbp_jax.core.progress import working
from fbp_jax.data.images.photos import find_photos
from fbp_jax.data.ratings.scales import given_ends
from fbp_jax.runs.run import Run, load
from fbp_jax.settings.reading import ReadOptions

log = logging.getLogger("fbp_jax")

_DEMO = Path("runs", "demo-panel")
_QUESTION = "How attractive is this face?"
_DEMO_QUESTION = "How friendly is this drawn face?"


@dataclasses.dataclass(frozen=True)
class Options:
    run: str | None = None
    rate: str | None = None
    votes: str | None = None
    question: str | None = None
    scale: str | None = None


def open_screens(options: Options, stack: ExitStack) -> list[Screen]:
    """The `stack` holds the lock on the file of votes."""
    if bool(options.rate) != bool(options.votes):
        raise FbpError("--rate and --votes go together, as in: fbp serve --rate photos --votes votes.csv")
    if not options.rate and (options.question or options.scale):
        raise FbpError("--question and --scale are for collecting votes. Give --rate and --votes too.")
    if not options.run and not options.rate:
        options = _demo()
    if not options.run:
        return [_rate_screen(options, stack, None)]
    run = load(options.run)
    decisions = Decisions(run.folder / "review.csv")
    rate = [_rate_screen(options, stack, Priorities(run, decisions))] if options.rate else []
    review: list[Screen] = []
    try:
        review.append(ReviewScreen(run, decisions))
    except FbpError as error:  # A run can score without its ratings.
        log.warning("There is no Review screen. %s", error)
    with working("Loading the model"):
        return [ScoreScreen(run, with_ratings=bool(review)), *review, *rate]


def _demo() -> Options:
    """All three screens on the drawn faces. A finished run stays as it is, since it may have a review applied."""
    from fbp_jax.data.demo import demo_dataset
    from fbp_jax.runs.training import train

    if not ((_DEMO / "run.json").exists() and Run(_DEMO).finished):
        log.info("Training the demo in %s first.", _DEMO)
        train("demo", method="panel", workdir=_DEMO)
    photos = Path(demo_dataset().paths[0]).parent
    log.info("The demo's drawn faces, to try the Score screen with, are in %s", photos)
    return Options(str(_DEMO), str(photos), str(_DEMO / "votes.csv"), _DEMO_QUESTION)


def _rate_screen(options: Options, stack: ExitStack, priorities: Priorities | None) -> RateScreen:
    folder = Path(options.rate or "").expanduser().resolve()
    if not folder.is_dir():
        raise FbpError(f"--rate needs a folder of photos, and {options.rate} is not a folder.")
    if not (photos := find_photos([folder])):
        raise FbpError(f"There are no photos in {options.rate}.")
    lowest, highest = priorities.run.traits[0].dataset.score_range if priorities else (1, 5)
    low, high = given_ends(ReadOptions(scale=options.scale or "")) or (math.floor(lowest), math.ceil(highest))
    ballot = Ballot(" ".join((options.question or "").split()) or _QUESTION, low, high)
    votes = stack.enter_context(VoteFile.opened(Path(options.votes or "").expanduser().resolve(), ballot))
    log.info("Votes on %s photos go to %s", f"{len(photos):,}", votes.path)
    return RateScreen(ballot, Turns(photos, votes, priorities))
