"""Rendering sections as one HTML file, with the template page.html. All text is escaped."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from metier.formatting import TextTable
from metier.metrics.intervals import Estimate
from metier.storage import write_atomically

# A string is a paragraph, and an element is a chart.
type Block = str | TextTable | Element | ColumnLayout | MetricCards


class ColumnLayout(NamedTuple):
    """Blocks that are shown side by side where the screen is wide enough."""

    blocks: Sequence[Block]


class MetricCards(NamedTuple):
    """Headline estimates by name. One that is None is omitted."""

    estimates: Mapping[str, Estimate | None]


class Section(NamedTuple):
    """A heading, and the blocks under it."""

    heading: str
    body: Sequence[Block]


def write_page(path: str | Path, title: str, sections: Sequence[Section]) -> None:
    """Write `sections` under `title` to the file `path`, atomically."""
    environment = Environment(
        loader=PackageLoader("metier.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    # ElementTree escapes an element's text and attributes itself.
    environment.filters["serialize_element"] = lambda element: Markup(tostring(element, "unicode", "html"))
    environment.tests["text_table"] = lambda block: isinstance(block, TextTable)
    environment.tests["column_layout"] = lambda block: isinstance(block, ColumnLayout)
    environment.tests["metric_cards"] = lambda block: isinstance(block, MetricCards)
    html = environment.get_template("page.html").render(title=title, sections=sections)
    with write_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_bytes(html.encode(errors="xmlcharrefreplace"))
