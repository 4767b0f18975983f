"""What every loaded model offers, be it a model folder or an export. No Paddle."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..core.errors import UserError
from ..data.images.decode import is_kept_whole, read_photo
from ..data.pack import Settings, as_packed
from .manifest import Manifest

Source = str | os.PathLike[str] | bytes | np.ndarray  # a path, a file's bytes, or uint8 RGB


@dataclass(frozen=True)
class Outputs:
    probabilities: np.ndarray  # [images, outputs], with the temperature and no post-process
    distances: np.ndarray | None = None  # [images], from a model that rejects

    def fit(self, manifest: Manifest) -> bool:
        """Whether they are numbers, and the very outputs that the manifest names."""
        return (
            self.probabilities.shape[1:] == (manifest.space.width,)
            and bool(np.isfinite(self.probabilities).all())
            and (self.distances is not None or not manifest.rejects)
            and (self.distances is None or bool(np.isfinite(self.distances).all()))
        )

    @staticmethod
    def joined(parts: list["Outputs"]) -> "Outputs":
        distances = [part.distances for part in parts if part.distances is not None]
        return Outputs(
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate(distances) if distances else None,
        )


Runner = Callable[[np.ndarray], Outputs]  # takes uint8 RGB [images, height, width, 3]


class Model:
    """What `load_model` gives. `images` are a stack of what `preprocess` gives."""

    folder: Path
    manifest: Manifest
    run: Runner  # `outputs`, unchecked

    def preprocess(self, source: Source) -> np.ndarray:
        """uint8 RGB [height, width, 3], by the very steps of prepare and evaluate."""
        pixels = packed_pixels(self.manifest.pack, source)
        # A graph that resizes finds these small enough, and takes the remaining steps itself.
        return pixels if self.manifest.any_size else self.manifest.preprocessing(pixels)

    def outputs(self, images: np.ndarray) -> Outputs:
        outputs = self.run(images)
        if not outputs.fit(self.manifest):
            raise UserError(
                f"The model {self.folder} gives outputs that are not numbers, or do not fit its "
                "labels. Its weights are damaged, or are another model's: copy the folder again."
            )
        return outputs

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """float64 [images, outputs], with the temperature and the post-process applied."""
        manifest = self.manifest
        return manifest.decisions.finished(manifest.space, self.outputs(images).probabilities)


def packed_pixels(settings: Settings, source: Source) -> np.ndarray:
    """uint8 RGB, as a pack with these settings would hold the image."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
            raise UserError(
                f"An array must be uint8 RGB of [height, width, 3]; this one is {source.dtype} "
                f"of {list(source.shape)}."
            )
        if is_kept_whole(source.shape[0], source.shape[1], settings):
            return as_packed(np.ascontiguousarray(source), settings)
        file = io.BytesIO()
        Image.fromarray(source).save(file, "BMP")
        source = file.getvalue()
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"An image is a path, bytes or an array, not {type(source).__name__}.")
    pixels = read_photo(source if isinstance(source, bytes) else Path(source), settings)[0]
    return as_packed(pixels, settings)
