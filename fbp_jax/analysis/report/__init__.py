"""One self-contained HTML page about a run, made from its folder alone."""

from importlib import resources
from pathlib import Path

from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.markup import Markup, element, join
from fbp_jax.analysis.report import card, held_out, labels, training
from fbp_jax.core.publishing import publish_text
from fbp_jax.runs.run import Run

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(run: Run, *, faces: bool = False) -> Path:
    """Write `report.html` into the run's folder. Only with `faces` does it hold any photo."""
    audit, title = Audit(run), f"{card.data_title(run)}: {run.config.method}"
    sections = [
        *held_out.sections(run),
        *training.sections(run),
        *labels.sections(run, audit, faces),
        card.section(run),
    ]
    links = (element("a", section.title, href=f"#{section.anchor}") for section in sections)
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("title", title),
        element("style", Markup(resources.files(__name__).joinpath("style.css").read_text("utf-8"))),
    )
    header = element(
        "header",
        element("p", "fbp-jax report", class_="kicker"),
        element("h1", title),
        element("p", card.GIST),
        element("nav", *links),
    )
    body = element("body", header, element("main", *(section.markup() for section in sections)))
    path = run.folder / "report.html"
    publish_text(path, join(Markup("<!doctype html>\n"), element("html", head, body, lang="en")))
    return path
