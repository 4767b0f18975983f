"""What every loaded model offers, be it a model folder or an export. No Paddle."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..core.boxes import Box
from ..core.errors import UserError
from ..core.files import file_digest, value_digest
from ..data.images.crop import crop, read_crops
from ..data.images.decode import read_photo
from ..data.pack import Settings, as_packed
from ..models.model_folder import WEIGHTS_FILE, read_model_config
from .manifest import Manifest, is_export, read_export

Source = str | os.PathLike[str] | bytes | np.ndarray  # a path, a file's bytes, or uint8 RGB


class Outputs(NamedTuple):
    probabilities: np.ndarray  # [images, outputs], with the temperature and no post-process
    distances: np.ndarray | None = None  # [images], from a model that rejects
    features: np.ndarray | None = None  # [images, features]; older exports give none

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
        kinds = zip(*parts, strict=True)
        arrays: list[Any] = [None if own[0] is None else np.concatenate(own) for own in kinds]
        return Outputs(*arrays)


Runner = Callable[[np.ndarray], Outputs]  # takes uint8 RGB [images, height, width, 3]


class Model:
    """`images` are a stack of what `preprocess` gives. It runs only if `load_model` made it."""

    run: Runner  # `outputs`, unchecked

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def manifest(self) -> Manifest:
        path = self.folder
        return read_export(path) if is_export(path) else Manifest.of(read_model_config(path))

    @cached_property
    def digest(self) -> str:
        """SHA-256 of all that decides an answer: weights, labels, preprocessing and thresholds."""
        about = self.manifest
        weights = [file_digest(self.folder / name) for name in about.files or [WEIGHTS_FILE]]
        inputs = [dict(about.pack), vars(about.preprocessing)]
        rules = [about.space.to_json(), about.decisions.to_json(about.space)]
        return value_digest([weights, inputs, rules])

    def require_features(self) -> None:
        if self.manifest.format and not self.manifest.feature_width:
            hint = "Export it again, or name the model folder that it was made from."
            raise UserError(f"{self.folder} is an older export, and gives no features.", hint=hint)

    def preprocess(self, source: Source) -> np.ndarray:
        """uint8 RGB [height, width, 3], by the very steps of prepare and evaluate."""
        return self._fitted(packed_pixels(self.manifest.pack, source))

    def crops(self, source: Source, boxes: Sequence[Box]) -> list[np.ndarray | str]:
        """Likewise for each box of one photo, or why that box gives none."""
        pack = self.manifest.pack
        return [
            one if isinstance(one, str) else self._fitted(as_packed(one, pack))
            for one in read_crops(_checked(source), boxes, pack)
        ]

    def _fitted(self, pixels: np.ndarray) -> np.ndarray:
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
    if not isinstance(photo := _checked(source), np.ndarray):
        return as_packed(read_photo(photo, settings)[0], settings)
    whole = Box(0, 0, photo.shape[1], photo.shape[0])
    return as_packed(np.array(crop(Image.fromarray(photo), whole, settings)), settings)


def _checked(source: Source) -> Path | bytes | np.ndarray:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes):
        return source
    if not isinstance(source, np.ndarray):
        kind = type(source).__name__
        raise TypeError(f"An image is a path, bytes, a PIL image or an array, not {kind}.")
    if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
        given = f"{source.dtype} of {list(source.shape)}"
        raise UserError(f"An array must be uint8 of [height, width, 3]; this one is {given}.")
    return source
