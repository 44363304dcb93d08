"""A page is a title and a list of blocks. All text is escaped, and the page may neither run nor load anything."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from vedette.files import write_atomically
from vedette.templates import html_templates
from vedette.version import __version__

ORANGE, GREY = "#d55e00", "#6b7280"
_COLOURS = ("#0072b2", ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", GREY)  # told apart by the colour-blind too
_WIDTH_INCHES = 9.6
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "vedette",  # the same figure gives the same file
    "text.parse_math": False,  # a label such as $x_$ is not a formula
}


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str


class Cell(NamedTuple):
    text: str
    note: str = ""  # in small print, below the text
    good: bool | None = None
    link: str = ""  # a card's anchor


class Table(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    words: int = 1  # the columns, from the left, that hold words rather than numbers
    folded: bool = False  # shown only on a click
    turned: bool = False  # the numbers' titles run upwards, so that many columns fit


class Picture(NamedTuple):
    caption: str
    svg: str  # in base64


class Card(NamedTuple):
    """One item of a list, in a frame of its own."""

    anchor: str
    badge: str
    colour: str  # of the badge
    title: str
    note: str
    lines: Sequence[str]
    pictures: Sequence[Picture]
    details: dict[str, str]  # shown only on a click


Block = Heading | Paragraph | Table | Picture | Card


def picture(caption: str, height: float, draw: Callable[..., None], *arguments: Any) -> Picture:
    """What `draw(figure, *arguments)` puts on a Matplotlib figure as wide as the page and `height` inches high."""
    svg = io.BytesIO()
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH_INCHES, height), layout="constrained")
        draw(figure, *arguments)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Picture(caption, base64.b64encode(svg.getvalue()).decode())


class Page:
    """A report. A notebook shows it."""

    def __init__(self, title: str, blocks: Iterable[Block]) -> None:
        template = html_templates("vedette.reports", ".").get_template("page.html")
        named = [(type(block).__name__, block) for block in blocks]
        self.title, self.html = title, template.render(title=title, blocks=named, version=__version__)

    def save(self, path: str | Path) -> None:
        with write_atomically(path) as stream:
            stream.write(self.html.encode())

    def __repr__(self) -> str:
        return f"<Page {self.title!r}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the page's style does not become the notebook's.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width: 100%; height: 40rem; border: 0"></iframe>'
        )


def write_page(path: str | Path, title: str, blocks: Iterable[Block]) -> None:
    Page(title, blocks).save(path)
