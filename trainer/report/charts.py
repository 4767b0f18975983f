"""Which lines go in each chart."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.labels import UNKNOWN
from ..metrics.eval_prediction import EvalPrediction
from ..metrics.predictions import PredictionsFile
from ..metrics.scores import count, precision_recall
from .drawing import COLOURS, FAINT, GREY, Chart, Line, epoch_chart, percent_chart
from .results import Results
from .summary import TERMS, title_of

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
