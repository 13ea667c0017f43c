"""Small charts as inline SVG, with tooltips and without scripts."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

_WIDTH = 480
_HEIGHT = 340
# The edges of the plot area, in pixels.
_LEFT = 56
_RIGHT = 466
_TOP = 12
_BOTTOM = 296
_MARKER_RADIUS = 4
_TICK_INTERVAL_COUNT = 5

type Point = tuple[float, float]


def create_element(name: str, content: str | Sequence[Element] = (), /, **attributes: object) -> Element:
    """Return an element with text or children. `class_` is written as class, `text_anchor` as text-anchor."""
    element = Element(
        name, {key.strip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    )
    if isinstance(content, str):
        element.text = content
    else:
        element.extend(content)
    return element


def get_color_class(index: int) -> str:
    """Return the CSS class of the colour at `index`, from 0 to 9, in page.css."""
    return f"color{index}"


class Axis(NamedTuple):
    """A linear axis from `low` to `high`."""

    label: str
    low: float = 0
    high: float = 1

    @classmethod
    def from_epoch_count(cls, epoch_count: int) -> Axis:
        """Return an axis that covers `epoch_count` epochs and has integer ticks."""
        return cls("Epoch", high=_TICK_INTERVAL_COUNT * math.ceil(epoch_count / _TICK_INTERVAL_COUNT))

    @property
    def ticks(self) -> list[float]:
        return np.linspace(self.low, self.high, _TICK_INTERVAL_COUNT + 1).tolist()

    def normalize(self, value: float) -> float:
        """Return the position of `value` along the axis, clipped to [0, 1]."""
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


class Chart:
    """A plot whose marks are added in data coordinates. `description` is its label for screen readers."""

    def __init__(self, description: str, x_axis: Axis, y_axis: Axis) -> None:
        self._x_axis = x_axis
        self._y_axis = y_axis
        self.svg = create_element(
            "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=description
        )
        for tick in x_axis.ticks:
            self.add_line([(tick, y_axis.low), (tick, y_axis.high)], "grid")
            x, _ = self._to_pixels((tick, y_axis.low))
            self._add_text(f"{tick:.4g}", x, _BOTTOM + 17, "middle")
        for tick in y_axis.ticks:
            self.add_line([(x_axis.low, tick), (x_axis.high, tick)], "grid")
            _, y = self._to_pixels((x_axis.low, tick))
            self._add_text(f"{tick:.4g}", _LEFT - 7, y + 4, "end")
        self._add_text(x_axis.label, (_LEFT + _RIGHT) / 2, _HEIGHT - 6, "middle")
        self._add_text(y_axis.label, -(_TOP + _BOTTOM) / 2, 13, "middle", transform="rotate(-90)")

    def add_line(self, points: Iterable[Point], css_class: str = "line") -> None:
        """Connect `points`. `css_class` is "line", "guide" (dashed) or "grid"."""
        self.svg.append(create_element("polyline", points=self._format_points(points), class_=css_class))

    def add_band(self, lower_points: Sequence[Point], upper_points: Sequence[Point]) -> None:
        """Shade the area between two lines."""
        outline = self._format_points([*lower_points, *reversed(upper_points)])
        self.svg.append(create_element("polygon", points=outline, class_="band"))

    def add_marker(self, point: Point, tooltip: str, css_class: str = "dot") -> None:
        """Draw a circle at `point` that shows `tooltip` on hover."""
        x, y = self._to_pixels(point)
        title = create_element("title", tooltip)
        self.svg.append(create_element("circle", [title], cx=x, cy=y, r=_MARKER_RADIUS, class_=css_class))

    def with_legend(self, names: Iterable[str]) -> Element:
        """Return the chart above a legend of `names`, in the order of `get_color_class`."""
        items = [
            create_element("li", name, class_=get_color_class(index)) for index, name in enumerate(names)
        ]
        return create_element("div", [self.svg, create_element("ul", items, class_="legend")])

    def _to_pixels(self, point: Point) -> Point:
        x = _LEFT + self._x_axis.normalize(point[0]) * (_RIGHT - _LEFT)
        y = _BOTTOM - self._y_axis.normalize(point[1]) * (_BOTTOM - _TOP)
        return round(x, 1), round(y, 1)

    def _format_points(self, points: Iterable[Point]) -> str:
        return " ".join(f"{x},{y}" for x, y in map(self._to_pixels, points))

    def _add_text(self, text: str, x: float, y: float, anchor: str, **attributes: str) -> None:
        self.svg.append(create_element("text", text, x=x, y=y, text_anchor=anchor, **attributes))
