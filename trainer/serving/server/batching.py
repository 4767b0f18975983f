"""The server's limits, and dynamic batching: requests share passes through the model."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from ...core.process import core_count
from ...data.images.decode import BadImage, TooLarge, upright_size
from ..predictor import Prediction, Sample


@dataclass(frozen=True)
class Limits:
    batch_size: int
    max_wait_ms: float
    max_bytes: int
    max_pixels: int
    max_photos: int
    max_queue: int

    def check_bytes(self, count: int) -> None:
        if count > self.max_bytes:
            raise HTTPException(413, f"The body has over {self.max_bytes:,} bytes (--max-bytes).")

    def check_photos(self, count: int) -> None:
        if count > self.max_photos:
            raise HTTPException(413, f"Over {self.max_photos:,} photos or boxes (--max-photos).")

    def check_pixels(self, photo: bytes | np.ndarray) -> None:
        """From a file's header, before it is decoded."""
        try:
            size = upright_size(photo) if isinstance(photo, bytes) else photo.shape[:2]
            too_large = math.prod(size) > self.max_pixels
        except BadImage as error:  # any other kind fails alone, in its own row
            too_large = isinstance(error, TooLarge)
        if too_large:
            raise HTTPException(413, f"A photo has over {self.max_pixels:,} pixels (--max-pixels).")


class Batcher:
    """A batch starts once the model is free. It waits only for photos that are being decoded."""

    def __init__(self, run: Callable[[list[Sample]], list[Prediction]], limits: Limits) -> None:
        self._run, self._limits = run, limits
        self._decoders = ThreadPoolExecutor(min(8, core_count()))
        self._model_thread = ThreadPoolExecutor(1)
        self._waiting: deque[tuple[Sample, asyncio.Future[Any]]] = deque()
        self._decoding = 0
        self._draining: asyncio.Task[None] | None = None

    async def predict(self, reads: list[Callable[[], list[Sample]]]) -> list[Prediction]:
        """Each of `reads` decodes one photo. The predictions are in their order."""
        loop = asyncio.get_running_loop()
        self._decoding += 1
        try:
            parts = await asyncio.gather(*(loop.run_in_executor(self._decoders, r) for r in reads))
        finally:
            self._decoding -= 1
        own = [(sample, loop.create_future()) for part in parts for sample in part]
        self._waiting.extend(own)
        if self._draining is None or self._draining.done():
            self._draining = loop.create_task(self._drain())
        places = await asyncio.gather(*(future for _, future in own))
        return [batch.result()[place] for batch, place in places]

    async def _drain(self) -> None:
        """Gives each photo its batch's outcome, and its place there."""
        loop, waiting, size = asyncio.get_running_loop(), self._waiting, self._limits.batch_size
        while waiting:
            if self._decoding and len(waiting) < size:
                await asyncio.sleep(self._limits.max_wait_ms / 1000)
            batch = [waiting.popleft() for _ in range(min(size, len(waiting)))]
            done = loop.run_in_executor(self._model_thread, self._run, [one for one, _ in batch])
            await asyncio.wait([done])
            for place, (_, future) in enumerate(batch):
                if not future.cancelled():
                    future.set_result((done, place))
