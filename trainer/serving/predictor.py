"""A saved model, ready for images. This is the public `oarlock.Predictor`."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import get_args

import numpy as np

from ..core.errors import UserError
from ..core.process import core_count, ordered_map
from ..data.images.decode import BadImage
from ..inference.decisions import binary_outputs
from ..inference.load import load_model
from ..inference.manifest import release_of
from ..inference.model import Outputs, Source
from ..runtime.config import DeviceName
from .prediction import Prediction, decide

_Read = tuple[str | None, np.ndarray] | Prediction  # a name and pixels, or the error


class Predictor:
    """Labels images with a model folder, such as `artifacts/release`, or with an export.

    An image is a path, a file's bytes, or a uint8 RGB array of [height, width, 3].
    """

    _fast_layers = True

    def __init__(
        self, model: str | os.PathLike[str], *, device: DeviceName = "auto", batch_size: int = 32
    ) -> None:
        if device not in get_args(DeviceName):
            raise UserError(f"device is {device!r}; expected 'auto', 'cpu' or 'gpu'.")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise UserError(f"batch_size is {batch_size!r}; expected a whole number from 1.")
        self._model = load_model(release_of(Path(model)), device, fast_layers=self._fast_layers)
        self.manifest, self._batch_size = self._model.manifest, batch_size

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.space.classes

    @property
    def attributes(self) -> tuple[str, ...]:
        """Each binary attribute, and each value of the others, as in `colour=Red`."""
        return tuple(self.manifest.space.attribute_names)

    @property
    def thresholds(self) -> dict[str, float]:
        """A binary attribute is found above this probability."""
        positions = binary_outputs(self.manifest.space)
        thresholds = self.manifest.decisions.thresholds
        return {name: float(thresholds[i]) for name, i in positions.items()}

    def predict(self, image: Source) -> Prediction:
        """One image's prediction. An unreadable image raises UserError."""
        return self._run([(_name(image), self._model.preprocess(image))])[0]

    def predict_many(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """A prediction for each image, in order and as they come. Unreadable ones have `error`."""
        if isinstance(images, str | os.PathLike | bytes):
            raise TypeError("predict_many takes a list of images. For one image, call predict.")
        # A camera loop often refills one array, while a thread here has yet to read it.
        owned = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        return self._stream(ordered_map(self._read, owned, min(8, core_count()), self._batch_size))

    def _read(self, image: Source) -> _Read:
        try:
            return _name(image), self._model.preprocess(image)
        except BadImage as error:
            return Prediction(image=_name(image), error=error.reason)

    def _stream(self, read: Iterator[_Read]) -> Iterator[Prediction]:
        while batch := list(islice(read, self._batch_size)):
            readable = [item for item in batch if isinstance(item, tuple)]
            made = iter(self._run(readable) if readable else ())
            yield from (next(made) if isinstance(item, tuple) else item for item in batch)

    def _run(self, batch: list[tuple[str | None, np.ndarray]]) -> list[Prediction]:
        names, images = zip(*batch, strict=True)
        # Only a graph that resizes is given several shapes, and it takes one at a time.
        parts = [self._model.outputs(np.stack(list(same))) for _, same in groupby(images, np.shape)]
        return decide(self.manifest.space, self.manifest.decisions, names, Outputs.joined(parts))


class OneImagePredictor(Predictor):
    """The fast layers take longer to set up and check than they save on one image."""

    _fast_layers = False


def _name(image: Source) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None
