"""Which lines go in each chart."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..scoring.outcome import Outcome
from ..scoring.predictions import PredictionsFile
from .curves import Curve, attribute_curves, class_curves
from .drawing import COLOURS, FAINT, GREY, Chart, Line, epoch_chart, percent_chart
from .overview import TERMS, title_of
from .results import Results

_SOURCES = {"train": ("train", GREY), "val": ("val", COLOURS[0]), "ema": ("val, EMA", COLOURS[1])}
_FAINT_CURVES = 40
_CURVE_POINTS = 150
_ENOUGH = 10  # positives for a curve, or cells for a bin, to be more than noise


def training_charts(results: Results) -> list[Chart]:
    history, train = results.history, results.params["train"]
    if not history:
        return []
    epochs, charts = history["epoch"], {}
    keys = dict.fromkeys(["loss", "acc1", "ma", train.get("select_by"), *train.get("metrics", ())])
    for key in filter(None, keys):
        charts[title_of(key)] = [
            Line(name, epochs, history[column], colour, dots=len(epochs) <= 30)
            for source, (name, colour) in _SOURCES.items()
            if not np.isnan(history.get(column := f"{source}_{key}", np.nan)).all()
        ]
    if "lr" in history:
        charts["Learning rate"] = [
            Line("at the epoch's end", epochs, history["lr"], GREY, dots=len(epochs) <= 30)
        ]
    chosen = results.train["best_epoch"]
    return [epoch_chart(title, lines, chosen) for title, lines in charts.items() if lines]


def precision_recall_charts(outcome: Outcome, file: PredictionsFile) -> list[Chart]:
    kinds = {
        "classes": _lines(class_curves(outcome, file)),
        "attributes": _lines(attribute_curves(outcome)),
    }
    return [
        percent_chart(f"Precision and recall of {kind}", lines, "recall, %", "precision, %")
        for kind, lines in kinds.items()
        if lines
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
