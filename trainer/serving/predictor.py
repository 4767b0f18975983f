"""A saved model, ready for images. This is the public `oarlock.Predictor`."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import get_args

import numpy as np

from ..core.errors import UserError
from ..core.threads import core_count, ordered_map
from ..decisions.rules import Decisions, binary_outputs
from ..images.decode import BadImage
from ..models.card import read_card
from ..runtime.config import DeviceName
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle_as_guest
from .inputs import Source, model_input
from .prediction import Prediction, decide


class Predictor:
    """Labels images with a model folder, such as `artifacts/release`.

    An image is a path, a file's bytes, or a uint8 RGB array of [height, width, 3].
    """

    def __init__(
        self, model: str | os.PathLike[str], *, device: DeviceName = "auto", batch_size: int = 32
    ) -> None:
        if device not in get_args(DeviceName):
            raise UserError(f"device is {device!r}; expected 'auto', 'cpu' or 'gpu'.")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise UserError(f"batch_size is {batch_size!r}; expected a whole number from 1.")
        self._folder, self._batch_size = Path(model), batch_size
        self._card = read_card(self._folder)
        self._decisions = Decisions.of(self._card)
        load_paddle_as_guest()
        from ..cpu_kernels.fast_layers import speed_up
        from ..models.store import load_model
        from ..runtime.device import choose_device, using

        self._device = choose_device(device, "The device option")
        if self._device != "cpu":
            forbid_tf32()
        with using(self._device):
            _, self._network = load_model(self._folder)
            speed_up(self._network)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._card.space.classes

    @property
    def attributes(self) -> tuple[str, ...]:
        """Each binary attribute, and each value of the others, as in `colour=Red`."""
        return tuple(self._card.space.attribute_names)

    @property
    def thresholds(self) -> dict[str, float]:
        """A binary attribute is found above this probability."""
        positions = binary_outputs(self._card.space)
        return {name: float(self._decisions.thresholds[i]) for name, i in positions.items()}

    def predict(self, image: Source) -> Prediction:
        """One image's prediction. An unreadable image raises UserError."""
        return self._run([(_name(image), model_input(self._card, image))])[0]

    def predict_many(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """A prediction for each image, in order and as they come. Unreadable ones have `error`."""
        if isinstance(images, str | os.PathLike | bytes):
            raise TypeError("predict_many takes a list of images. For one image, call predict.")
        # A camera loop often refills one array, while a thread here has yet to read it.
        owned = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        return self._stream(ordered_map(self._read, owned, min(8, core_count()), self._batch_size))

    def _read(self, image: Source) -> tuple[str | None, np.ndarray] | Prediction:
        try:
            return _name(image), model_input(self._card, image)
        except BadImage as error:
            return Prediction(image=_name(image), error=error.reason)

    def _stream(
        self, read: Iterator[tuple[str | None, np.ndarray] | Prediction]
    ) -> Iterator[Prediction]:
        while batch := list(islice(read, self._batch_size)):
            readable = [item for item in batch if isinstance(item, tuple)]
            made = iter(self._run(readable) if readable else ())
            yield from (next(made) if isinstance(item, tuple) else item for item in batch)

    def _run(self, batch: list[tuple[str | None, np.ndarray]]) -> list[Prediction]:
        from ..inference.loop import infer
        from ..runtime.device import using

        with using(self._device):
            [logits] = infer(self._network, [np.stack([pixels for _, pixels in batch])])
        if not np.isfinite(logits).all():
            raise UserError(
                f"The model {self._folder} gives outputs that are not numbers. "
                "Its weights are damaged: copy the folder again."
            )
        space, decisions = self._card.space, self._decisions
        probabilities = decisions.probabilities(space, logits)
        return decide(space, [name for name, _ in batch], probabilities, decisions.thresholds)


def _name(image: Source) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None
