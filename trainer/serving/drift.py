"""The latest predictions, measured against val: for `oarlock drift` and for the server."""

from collections import deque

import numpy as np

from ..core.errors import UserError
from ..inference.drift import FEWEST_PHOTOS, Drift, DriftReference, measure_drift
from ..inference.model import Model
from ..metrics.answers import Answers, columns_of
from .predictor import Prediction


class Window:
    """It keeps no pixels. One thread may add while another measures."""

    def __init__(self, model: Model, size: int) -> None:
        self.reference, self._space = DriftReference.read(model.folder), model.manifest.space
        model.require_features()
        if (count := len(self.reference.features)) < FEWEST_PHOTOS:
            message = f"Drift needs {FEWEST_PHOTOS} val images or groups, and val had {count}."
            raise UserError(message, hint="Raise data.split.val, and run `dvc repro`.")
        self._columns = [
            (column, {value: code for code, value in enumerate(column.values)})
            for column in columns_of(self._space)
        ]
        self._rows: deque[tuple[object, ...]] = deque(maxlen=size)

    def add(self, one: Prediction) -> None:
        width = 1 + len(self._space.attributes)
        values, confidences = np.zeros(width, int), np.zeros(width)
        for column, codes in self._columns:
            name, i = column.attribute, column.span.column
            values[i] = codes[str(one.label) if name is None else one.values[name]]
            confidences[i] = one.confidence if name is None else one.confidences[name]
        rejected = "reject" in (one.decision, *one.decisions.values())
        self._rows.append((one.embedding, values, confidences, rejected))

    def measure(self) -> tuple[Drift, float] | None:
        """With the share that was rejected. None while there are too few photos."""
        if len(rows := self._rows.copy()) < FEWEST_PHOTOS:
            return None
        features, values, confidences, rejected = map(np.array, zip(*rows, strict=True))
        drift = measure_drift(self._space, self.reference, features, Answers(values, confidences))
        return drift, float(rejected.mean())
