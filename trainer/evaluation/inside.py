"""What evaluate takes from inside a model: features to reject by, and heat maps. No Paddle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..core.labels import UNKNOWN, Span
from ..decisions.reject import TrainingFeatures, fit_training_features, sample_of
from ..pack.reader import Pack
from ..scoring.answers import HEAT_MAPS, columns_of, galleries_of, heat_key, surest_mistakes
from ..scoring.predictions import Predictions


class Inside(Protocol):
    """See `sharing.SharedModel`."""

    def features(self, split: str, positions: np.ndarray) -> np.ndarray: ...

    def heat_maps(
        self, rows: list[int], answers: list[tuple[Span, int]]
    ) -> list[np.ndarray] | str: ...


@dataclass(frozen=True)
class Rejecting:
    training: TrainingFeatures | None = None
    distances: Mapping[str, np.ndarray] = field(default_factory=dict)  # by split


def measure_distances(model: Inside, pack: Pack) -> Rejecting:
    classes = pack.labels[pack.rows("train"), 0]
    # A photo with no class belongs to no class mean. Where none has a class, all share one.
    usable = np.flatnonzero((classes != UNKNOWN) | (classes == UNKNOWN).all())
    chosen = usable[sample_of(classes[usable])]
    training = fit_training_features(model.features("train", chosen), classes[chosen])
    distances = {
        split: training.distances(model.features(split, np.arange(count)))
        for split in ("val", "test")
        if (count := len(pack.rows(split)))
    }
    return Rejecting(training, distances)


def mistakes_heat(
    model: Inside, pack: Pack, splits: Mapping[str, Predictions]
) -> tuple[dict[str, np.ndarray], str | None]:
    """The maps of the mistakes that the report may show, or a note on why there are none."""
    spans = {column.attribute: column.span for column in columns_of(pack.space)}
    keys, rows, asked = [], [], []
    for split, predictions in splits.items():
        part, in_pack = predictions.limited(predictions.scored), pack.rows(split)
        answers = part.answers
        for columns in galleries_of(part.space).values():
            for row, column in surest_mistakes(answers, part.labels, columns, HEAT_MAPS):
                keys.append(heat_key(split, row, column))
                rows.append(int(in_pack[row]))
                value = int(answers.values[row, column.span.column])
                asked.append((spans[column.attribute], value))
    maps = model.heat_maps(rows, asked)
    return ({}, maps) if isinstance(maps, str) else (dict(zip(keys, maps, strict=True)), None)
