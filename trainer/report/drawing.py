"""Line charts as inline SVG. The same lines always give the same bytes.

A legend is left to the page, where a name in any script wraps and is escaped like all other text.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

COLOURS = ("#1f63b5", "#d9730d", "#12876f", "#b5489a", "#6b5bd2")
GREY, FAINT = "#7b8794", "#cdd4dc"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": "#52606d",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#edf0f3",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "path.simplify_threshold": 0.3,
}


@dataclass(frozen=True)
class Line:
    name: str | None  # None keeps it out of the legend
    x: ArrayLike
    y: ArrayLike
    colour: str
    dashed: bool = False
    dots: bool = False
    marked: bool = False  # with large dots


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    legend: list[Line]


def epoch_chart(title: str, lines: Sequence[Line], chosen: int) -> Chart:
    """Lines over epochs, with a mark on the one whose weights were kept."""
    with matplotlib.rc_context():
        axes = _axes(title, lines, size=(3.5, 2.3))
        axes.axvline(chosen, color=GREY, linewidth=1, linestyle=":", zorder=1.8)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set_xlabel("epoch")
        return _chart(title, axes, lines)


def percent_chart(
    title: str, lines: Sequence[Line], x_label: str, y_label: str, lowest: float = 0
) -> Chart:
    """`lowest` is where the upright axis starts."""
    margin = (100 - lowest) / 50
    with matplotlib.rc_context():
        axes = _axes(title, lines, size=(4.0, 3.2))
        axes.set(
            xlim=(-2, 102), ylim=(lowest - margin, 100 + margin), xlabel=x_label, ylabel=y_label
        )
        return _chart(title, axes, lines)


def _axes(title: str, lines: Sequence[Line], size: tuple[float, float]) -> Axes:
    matplotlib.rcdefaults()  # a matplotlibrc must not change a stage's output
    matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": title})
    # Margins are fixed, in inches: measuring the text would double the time to draw.
    left, bottom = 0.62 / size[0], 0.45 / size[1]
    axes = Figure(size).add_axes((left, bottom, 0.97 - left, 0.94 - bottom))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    for line in lines:
        axes.plot(
            np.asarray(line.x),
            np.asarray(line.y),
            color=line.colour,
            linewidth=1.7 if line.name else 0.8,
            linestyle="--" if line.dashed else "-",
            marker="o" if line.dots or line.marked else "",
            markersize=7 if line.marked else 3,
        )
    return axes


def _chart(title: str, axes: Axes, lines: Sequence[Line]) -> Chart:
    text = io.StringIO()
    blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    FigureCanvasSVG(axes.figure.figure).print_svg(text, metadata=blank)
    svg = text.getvalue()
    box = re.findall(r'viewBox="[^"]*"', svg)[0]
    # In a page, the charts' group ids would repeat and their style rule would reach everything.
    body = svg[svg.index(">", svg.index("<svg")) + 1 :]
    body = re.sub(r'(?s)<style.*?</style>|(?<=<g) id="[^"]*"|\n *', " ", body)
    opening = Markup('<svg role="img" aria-label="{}" ').format(title)
    return Chart(title, opening + Markup(f"{box}>{body}"), [line for line in lines if line.name])
