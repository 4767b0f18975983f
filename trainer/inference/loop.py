"""The one inference loop."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import paddle

from ..core.process import ordered_map
from ..data.loader import plain_images
from ..data.pack import Pack
from ..models.preprocessing import Preprocessing
from ..runtime.config import AmpParams
from ..runtime.device import upload
from ..runtime.precision import FLOAT32, autocast

Forward = Callable[[paddle.Tensor], paddle.Tensor]


def infer(
    forward: Forward, batches: Iterable[np.ndarray], amp: AmpParams = FLOAT32
) -> Iterator[np.ndarray]:
    """Each batch's outputs, in float32. The caller puts the network in evaluation mode."""
    return (outputs.numpy() for outputs in infer_on_device(forward, batches, amp))


def infer_on_device(
    forward: Forward, batches: Iterable[np.ndarray], amp: AmpParams
) -> Iterator[paddle.Tensor]:
    for batch in batches:
        with paddle.no_grad(), autocast(amp):
            outputs = forward(upload(batch))
        yield outputs.astype("float32")


def chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Each row once, with a short last chunk and no padding."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def pack_batches(
    pack: Pack, preprocessing: Preprocessing, parts: Iterable[np.ndarray], workers: int
) -> Iterator[np.ndarray]:
    return ordered_map(
        lambda rows: plain_images(pack, preprocessing, rows), parts, workers, workers + 1
    )
