"""The latest predictions, measured against val: for `oarlock drift` and for the server."""

from collections import deque

import numpy as np

from ..core.errors import UserError
from ..inference.drift import FEWEST_PHOTOS, Drift, DriftReference, measure_drift
from ..inference.model import Model
from ..metrics.answers import Answers
from .predictor import Prediction


class Window:
    """It keeps no pixels. One thread may add while another measures."""

    def __init__(self, model: Model, size: int) -> None:
        self.reference, self._space = DriftReference.read(model.folder), model.manifest.space
        model.require_features()
        if (count := len(self.reference.features)) < FEWEST_PHOTOS:
            message = f"Drift needs {FEWEST_PHOTOS} val images or groups, and val had {count}."
            raise UserError(message, hint="Raise data.split.val, and run `dvc repro`.")
        self._rows: deque[tuple[object, ...]] = deque(maxlen=size)

    def add(self, one: Prediction) -> None:
        self._rows.append((one.embedding, *one.codes, one.is_rejected))

    def measure(self) -> tuple[Drift, float] | None:
        """With the share that was rejected. None while there are too few photos."""
        if len(rows := self._rows.copy()) < FEWEST_PHOTOS:
            return None
        features, values, confidences, rejected = map(np.array, zip(*rows, strict=True))
        drift = measure_drift(self._space, self.reference, features, Answers(values, confidences))
        return drift, float(rejected.mean())
