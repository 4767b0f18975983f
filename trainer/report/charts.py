"""The report's line charts, as inline SVG.

A legend is left to the page, where a name in any script wraps and is escaped like all other text.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from ..core.labels import UNKNOWN
from ..metrics.arrays import with_rows
from ..metrics.eval_prediction import EvalPrediction
from ..metrics.predictions import PredictionsFile
from ..metrics.scores import attribute_precisions, precisions
from .rendering import render
from .results import Results
from .summary import TERMS, title_of

COLOURS = ("#1f63b5", "#d9730d", "#12876f", "#b5489a", "#6b5bd2")
GREY, FAINT = "#7b8794", "#7b879466"  # what is faint is see-through, to suit a dark page too
_SOURCES = {"train": ("train", GREY), "val": ("val", COLOURS[0]), "ema": ("val, EMA", COLOURS[1])}
_FAINT_CURVES = 40
_CURVE_POINTS = 150
_ENOUGH = 10  # positives for a curve, or cells for a bin, to be more than noise
Chart = dict[str, Any]  # its `title`, its `svg`, and the lines of its `legend`


class Line(NamedTuple):
    name: str | None  # None keeps it out of the legend
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    colour: str
    dot: int = 0  # the radius of a dot on each point
    dashed: bool = False


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    length: int  # in the SVG's units; negative for an axis that runs upwards

    def place(self, values: Any) -> Any:
        """There is a margin beyond each end."""
        span = self.high - self.low or abs(self.high) or 1
        fraction = 0.5 + 0.94 * (np.asarray(values) - (self.low + self.high) / 2) / span
        return (fraction * self.length + max(0, -self.length)).round(1).tolist()

    def ticks(self) -> list[tuple[float, float]]:
        locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True)
        found = locator.tick_values(self.low, self.high) if self.low < self.high else [self.low]
        return [(at, one) for one in found if 0 <= (at := self.place(one)) <= abs(self.length)]


def chart(title: str, lines: list[Line], x: Axis, y: Axis, mark: int | None = None) -> Chart:
    """`mark` is where a dotted upright line stands."""
    points = (np.transpose([x.place(line.x), y.place(line.y)]) for line in lines)
    drawn = zip(lines, (one[np.isfinite(one).all(axis=1)].tolist() for one in points), strict=True)
    svg = render("chart", title=title, drawn=drawn, x=x, y=y, mark=mark)
    return {"title": title, "svg": Markup(svg), "legend": [line for line in lines if line.name]}


def _percent_chart(title: str, lines: list[Line], x: str, y: str, lowest: float = 0) -> Chart:
    return chart(title, lines, Axis(f"{x}, %", 0, 100, 232), Axis(f"{y}, %", lowest, 100, -186))


def training_charts(results: Results) -> Iterator[Chart]:
    """Lines over epochs, with a mark on the one whose weights were kept."""
    rows, train = results.history, results.params["train"]
    history = {name: [float(row[name] or "nan") for row in rows] for name in next(iter(rows), ())}
    history = {name: values for name, values in history.items() if np.isfinite(values).any()}
    keys = ("loss", "acc1", "ma", train.get("select_by", "loss"), *train.get("metrics", ()))
    charts = {title_of(k): {f"{one}_{k}": look for one, look in _SOURCES.items()} for k in keys}
    charts["Learning rate"] = {"lr": ("at the epoch's end", GREY)}
    for title, columns in charts.items():
        lines = [
            Line(name, history["epoch"], history[column], colour, dot=2 if len(rows) <= 30 else 0)
            for column, (name, colour) in columns.items()
            if column in history
        ]
        if lines:
            values = np.ma.masked_invalid([line.y for line in lines])
            x = Axis("epoch", min(history["epoch"]), max(history["epoch"]), 196)
            y = Axis("", values.min(), values.max(), -122)
            yield chart(title, lines, x, y, results.train["best_epoch"])


def class_curves(outcome: EvalPrediction, file: PredictionsFile) -> Iterable[tuple[int, Any]]:
    """Each class's `precisions` against the rest, without ever holding [images, classes]."""
    label = outcome.label[outcome.label != UNKNOWN]
    classes, positives = np.unique(label, return_counts=True)
    if len(classes) < 2:
        return []
    own, below, cuts = np.zeros(len(outcome.label)), 0, np.cumsum(positives)[:-1]
    for rows, block in with_rows(file.blocks("probabilities")):
        own[rows] = block[np.arange(len(block)), outcome.label[rows]]
    own = own[outcome.label != UNKNOWN]
    steps = np.split(own[np.lexsort((own, label))], cuts)
    for rows, block in with_rows(file.blocks("probabilities")):
        columns = np.sort(block[outcome.label[rows] != UNKNOWN].T[classes])
        below += np.concatenate(list(map(np.ndarray.searchsorted, columns, steps)))
    return zip(classes, map(precisions, steps, np.split(len(label) - below, cuts)), strict=True)


def curve_charts(results: Results) -> Iterator[Chart]:
    """Precision and recall, with the weakest by AP in colour over a spread of the others."""
    outcome, space = results.outcome, results.outcome.space
    for kind, names, curves in (
        ("classes", space.classes, class_curves(outcome, results.file)),
        ("attributes", space.attribute_names, attribute_precisions(outcome)),
    ):
        if ranked := sorted(curves, key=lambda one: (len(one[1]) < _ENOUGH, one[1].mean())):
            others = _spread(np.arange(len(COLOURS), len(ranked)), _FAINT_CURVES)
            lines = [_steps(None, ranked[i][1], FAINT) for i in others]
            for (i, curve), colour in zip(ranked, COLOURS, strict=False):
                lines.append(_steps(f"{names[i]} (AP {100 * curve.mean():.1f})", curve, colour))
            yield _percent_chart(f"Precision and recall of {kind}", lines, "recall", "precision")
    lines = [Line(None, [0, 100], [0, 100], GREY, dashed=True)]
    for term, found in results.split_details.get("calibration", {}).items():
        bins = [one for one in found["bins"] if one["cells"] >= _ENOUGH] or found["bins"]
        x, y = ([one[key] for one in bins] for key in ("stated", "observed"))
        lines.append(Line(TERMS[term], x, y, COLOURS[list(TERMS).index(term)], dot=2))
    if len(lines) > 1:
        yield _percent_chart("Calibration", lines, "stated probability", "came true")


def _steps(name: str | None, curve: np.ndarray, colour: str) -> Line:
    """Each precision holds over the recall that it gained, so the area under the line is AP."""
    drawn = _spread(np.arange(len(curve)), _CURVE_POINTS)
    recall = np.repeat(np.r_[0, drawn + 1] / len(curve), 2)[1:-1]
    return Line(name, 100 * recall, 100 * np.repeat(curve[drawn], 2), colour)


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """At most `most`, evenly spaced, with the first and the last."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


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
            lines.append(Line(None, [row["coverage"]], [row["precision"]], colour, dot=4))
    lines.append(Line("target", [0, 100], [target, target], GREY, dashed=True))
    return _percent_chart("Precision against coverage", lines, "coverage", "precision", lowest)
