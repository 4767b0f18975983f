"""The report's line charts, as inline SVG. The same lines always give the same bytes.

A legend is left to the page, where a name in any script wraps and is escaped like all other text.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..core.labels import UNKNOWN
from ..metrics.eval_prediction import EvalPrediction
from ..metrics.predictions import PredictionsFile
from ..metrics.scores import count, precision_recall
from .results import Results
from .summary import TERMS, title_of

COLOURS = ("#1f63b5", "#d9730d", "#12876f", "#b5489a", "#6b5bd2")
GREY, FAINT = "#7b8794", "#7b879466"  # what is faint is see-through, to suit a dark page too
_SOURCES = {"train": ("train", GREY), "val": ("val", COLOURS[0]), "ema": ("val, EMA", COLOURS[1])}
_FAINT_CURVES = 40
_CURVE_POINTS = 150
_ENOUGH = 10  # positives for a curve, or cells for a bin, to be more than noise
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
    "grid.color": GREY,
    "grid.alpha": 0.15,
    "axes.facecolor": "none",
    "figure.facecolor": "none",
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


def training_charts(results: Results) -> list[Chart]:
    rows, train = results.history, results.params["train"]
    if not rows:
        return []
    history = {name: [float(row[name] or "nan") for row in rows] for name in rows[0]}
    epochs, dots, charts = history["epoch"], len(rows) <= 30, {}
    for key in ("loss", "acc1", "ma", train.get("select_by", "loss"), *train.get("metrics", ())):
        charts[title_of(key)] = [
            Line(name, epochs, history[column], colour, dots=dots)
            for source, (name, colour) in _SOURCES.items()
            if not np.isnan(history.get(column := f"{source}_{key}", np.nan)).all()
        ]
    if "lr" in history:
        rate = Line("at the epoch's end", epochs, history["lr"], GREY, dots=dots)
        charts["Learning rate"] = [rate]
    chosen = results.train["best_epoch"]
    return [_epoch_chart(title, lines, chosen) for title, lines in charts.items() if lines]


@dataclass(frozen=True)
class Curve:
    """Precision and recall, at the probabilities where recall rises."""

    name: str
    positives: int
    precision: np.ndarray
    recall: np.ndarray

    @property
    def ap(self) -> float:
        return 100 * float(np.sum(self.precision * np.diff(self.recall, prepend=0)))


def attribute_curves(outcome: EvalPrediction) -> Iterator[Curve]:
    counts = count(outcome)
    for i in np.flatnonzero(counts.scorable):
        precision, recall = precision_recall(outcome.truth[:, i], outcome.probability[:, i])
        rises, name = np.diff(recall, prepend=0) > 0, outcome.space.attribute_names[i]
        yield Curve(name, counts.tp[i] + counts.fn[i], precision[rises], recall[rises])


def class_curves(outcome: EvalPrediction, file: PredictionsFile) -> Iterator[Curve]:
    """One against the rest. It reads the file twice, so as never to hold [images, classes]."""
    label = outcome.label[outcome.label != UNKNOWN]
    classes, positives = np.unique(label, return_counts=True)
    if len(classes) < 2:
        return
    own = np.concatenate(
        [block[np.arange(len(true)), true] for true, block in _known(outcome, file)]
    )
    steps = np.split(own[np.lexsort((own, label))], np.cumsum(positives)[:-1])
    below = np.zeros(len(label), int)  # for each of the steps, the images under it
    for _, block in _known(outcome, file):
        columns = np.sort(block.T[classes])
        below += np.concatenate(list(map(np.ndarray.searchsorted, columns, steps)))
    found = np.split(len(label) - below, np.cumsum(positives)[:-1])
    for i, size, rising, reached in zip(classes, positives, steps, found, strict=True):
        first = np.unique(rising, return_index=True)[1][::-1]
        hits = size - first
        yield Curve(outcome.space.classes[i], size, hits / reached[first], hits / size)


def _known(
    outcome: EvalPrediction, file: PredictionsFile
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The class and the probabilities of the images that have a class, a few at a time."""
    start = 0
    for block in file.blocks("probabilities"):
        label = outcome.label[start : start + len(block)]
        yield label[label != UNKNOWN], block[label != UNKNOWN]
        start += len(block)


def precision_recall_charts(outcome: EvalPrediction, file: PredictionsFile) -> list[Chart]:
    kinds = {"classes": class_curves(outcome, file), "attributes": attribute_curves(outcome)}
    return [
        percent_chart(f"Precision and recall of {kind}", lines, "recall, %", "precision, %")
        for kind, curves in kinds.items()
        if (lines := _lines(curves))
    ]


def _lines(curves: Iterable[Curve]) -> list[Line]:
    """The weakest by AP in colour, over an even spread of the others."""
    ranked = sorted(curves, key=lambda curve: (curve.positives < _ENOUGH, curve.ap))
    others = _spread(np.arange(len(COLOURS), len(ranked)), _FAINT_CURVES)
    return [
        *(replace(_line(ranked[i], FAINT), name=None) for i in others),
        *map(_line, ranked, COLOURS),
    ]


def _line(curve: Curve, colour: str) -> Line:
    """Each precision holds over the recall that it gained, so the area under the line is AP."""
    steps = _spread(np.arange(len(curve.recall)), _CURVE_POINTS)
    x = np.repeat(np.concatenate([[0], curve.recall[steps]]), 2)[1:-1]
    y = np.repeat(curve.precision[steps], 2)
    return Line(f"{curve.name} (AP {curve.ap:.1f})", 100 * x, 100 * y, colour)


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """At most `most`, evenly spaced, with the first and the last."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def calibration_charts(results: Results) -> list[Chart]:
    lines = []
    for term, found in results.split_details.get("calibration", {}).items():
        bins = [one for one in found["bins"] if one["cells"] >= _ENOUGH] or found["bins"]
        x, y = ([one[key] for one in bins] for key in ("stated", "observed"))
        lines.append(Line(TERMS[term], x, y, COLOURS[list(TERMS).index(term)], dots=True))
    if not lines:
        return []
    ideal = Line(None, [0, 100], [0, 100], GREY, dashed=True)
    return [percent_chart("Calibration", [ideal, *lines], "stated probability, %", "came true, %")]


def coverage_chart(rows: list[dict[str, Any]], target: float) -> Chart:
    """A curve for each column, with a dot where its threshold cuts it."""
    lines, lowest = [], target
    for number, row in enumerate(rows[:_FAINT_CURVES]):
        named = number < len(COLOURS)
        colour, curve = COLOURS[number] if named else FAINT, row["curve"]
        name = (row["attribute"] or "Class") if named else None
        lines.append(Line(name, curve["coverage"], curve["precision"], colour))
        lowest = min([lowest, *curve["precision"][len(curve["precision"]) // 10 :]])
        if "precision" in row:
            lines.append(Line(None, [row["coverage"]], [row["precision"]], colour, marked=True))
    lines.append(Line("target", [0, 100], [target, target], GREY, dashed=True))
    return percent_chart("Precision against coverage", lines, "coverage, %", "precision, %", lowest)


@matplotlib.rc_context()
def _epoch_chart(title: str, lines: Sequence[Line], chosen: int) -> Chart:
    """Lines over epochs, with a mark on the one whose weights were kept."""
    axes = _axes(title, lines, size=(3.5, 2.3))
    axes.axvline(chosen, color=GREY, linewidth=1, linestyle=":", zorder=1.8)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    return _chart(title, axes, lines)


@matplotlib.rc_context()
def percent_chart(
    title: str, lines: Sequence[Line], x_label: str, y_label: str, lowest: float = 0
) -> Chart:
    """`lowest` is where the upright axis starts."""
    axes, margin = _axes(title, lines, size=(4.0, 3.2)), (100 - lowest) / 50
    axes.set(xlim=(-2, 102), ylim=(lowest - margin, 100 + margin), xlabel=x_label, ylabel=y_label)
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
