"""The pieces that the page is made of."""

from collections.abc import Iterable, Sequence

from fbp_jax.analysis.markup import Markup, element


class Section:
    """A titled part of the page. Children that are None are left out."""

    def __init__(self, title: str, *children: Markup | None) -> None:
        self.title, self.anchor, self._children = title, title.lower().replace(" ", "-"), children

    def markup(self) -> Markup:
        return element("section", element("h2", self.title), *self._children, id=self.anchor)


def note(text: str) -> Markup:
    return element("p", text, class_="note")


def figure(chart: Markup, caption: str) -> Markup:
    return element("figure", chart, element("figcaption", caption))


def figures(*shown: Markup | None) -> Markup:
    return element("div", *shown, class_="figures")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """The first cell of each row names it, and a cell that is None shows a dash."""
    head = element("tr", *(element("th", heading, scope="col") for heading in headings))
    body = (
        element(
            "tr",
            element("th", name, scope="row"),
            *(element("td", "\N{EN DASH}" if cell is None else cell) for cell in cells),
        )
        for name, *cells in rows
    )
    return element("div", element("table", element("thead", head), element("tbody", *body)), class_="scroll")
