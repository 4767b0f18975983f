"""The loss term of knowledge distillation (Hinton et al. 2015)."""

from collections.abc import Sequence

import numpy as np
import paddle
from paddle.nn import functional as F

from ..core.labels import LabelSpace
from ..data.loader import Batch
from ..runtime.device import upload
from ..scoring.outcome import to_probabilities
from .config import DistillParams
from .losses import log_softmax

_TINY = 1e-30


class Distillation:
    """The KL divergence from the teacher's probabilities to the student's, over all images.

    Both are softened by the temperature. The term is multiplied by its square, so that the
    gradient keeps its size.
    """

    def __init__(self, params: DistillParams, space: LabelSpace, taught: Sequence[int]) -> None:
        """`taught` are columns of the label matrix."""
        self.weight, self._temperature, self._space = params.weight, params.temperature, space
        self._softmaxes = [s for s in space.class_spans + space.many_valued if s.column in taught]
        self._in_softmax, self._binary = np.zeros((2, space.width), np.float32)
        for span in self._softmaxes:
            self._in_softmax[span.start : span.stop] = 1
        self._binary[[span.start for span in space.binary if span.column in taught]] = 1
        self._device_binary = upload(self._binary)

    @property
    def width(self) -> int:
        """The columns of `targets`."""
        return self._space.width + 2

    def targets(self, batch: Batch, images: int) -> np.ndarray:
        """[images, width]: the teacher's probabilities, their entropy, and each image's weight.

        `images` counts those of the whole update.
        """
        if batch.teacher is None:  # blanks, which only fill a process's empty share
            return np.zeros((len(batch.labels), self.width))
        soft = to_probabilities(self._space, batch.teacher / self._temperature)
        if batch.mates is not None and batch.shares is not None:
            own = batch.shares[:, None]
            soft = own * soft + (1 - own) * soft[batch.mates]
        entropy = _surprise(soft) @ (self._in_softmax + self._binary)
        entropy += _surprise(1 - soft) @ self._binary
        return np.column_stack([soft, entropy, np.full(len(soft), self._temperature**2 / images)])

    def total(self, logits: paddle.Tensor, targets: paddle.Tensor) -> paddle.Tensor:
        soft, entropy, weights = paddle.split(targets, [self._space.width, 1, 1], axis=1)
        logits = logits.astype("float32") / self._temperature
        cells = (F.softplus(logits) - soft * logits) * self._device_binary
        loss = cells.sum(axis=1, keepdim=True) - entropy
        for span in self._softmaxes:
            own, wanted = logits[:, span.start : span.stop], soft[:, span.start : span.stop]
            log_p = log_softmax(own)
            loss = loss - (wanted * log_p).sum(axis=1, keepdim=True)
        return (loss * weights).sum()


def _surprise(p: np.ndarray) -> np.ndarray:
    return -p * np.log(np.maximum(p, _TINY))
