"""The public `oarlock.Predictor`, and its predictions."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, groupby, islice
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, overload

import numpy as np
from PIL import Image, ImageFile

from ..core.boxes import Box
from ..core.errors import UserError
from ..core.process import core_count, ordered_map
from ..data.images.decode import BadImage
from ..inference.decisions import binary_outputs, logits_to_pool
from ..inference.load import load_model
from ..inference.manifest import Manifest, release_of
from ..inference.model import Model, Outputs, Source, packed_pixels
from ..inference.triage import DECISIONS
from ..metrics.answers import answers_of, columns_of
from ..metrics.eval_prediction import find_attributes
from ..runtime.config import DeviceName

T = TypeVar("T")
_Path = str | os.PathLike[str]
Boxes = Iterable[Iterable[float]]  # x0, y0, x1, y1 each
Photo = Source | Image.Image
Channels = Literal["rgb", "bgr"]
_ORIENTATION = 0x0112


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a model says of one image, or, in `error`, why the image could not be read."""

    image: str | None = None  # the path as given; None for bytes or an array
    label: str | None = None  # the likeliest class; None where the model has no classes
    confidence: float | None = None  # that class's probability
    attributes: tuple[str, ...] = ()  # those found, such as `hat` or `colour=Red`
    class_probabilities: dict[str, float] = field(default_factory=dict, repr=False)
    attribute_probabilities: dict[str, float] = field(default_factory=dict, repr=False)
    error: str | None = None
    values: dict[str, str] = field(default_factory=dict, repr=False)  # by attribute
    confidences: dict[str, float] = field(default_factory=dict, repr=False)  # of those values
    decision: str | None = None  # for the class: accept, review, reject, or None with no threshold
    decisions: dict[str, str | None] = field(default_factory=dict, repr=False)  # by attribute
    box: Box | None = None  # x0, y0, x1, y1 in the upright photo's pixels
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)  # float32
    logits: np.ndarray | None = field(default=None, repr=False, compare=False)  # for pooling
    codes: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)  # of `Answers`

    @property
    def is_rejected(self) -> bool:
        return "reject" in (self.decision, *self.decisions.values())


@dataclass(frozen=True)
class Sample:
    """A photo or a box, ready for the model; or, in `error`, why it could not be read."""

    image: str | None
    box: Box | None = None
    pixels: np.ndarray | None = None  # as `Model.preprocess` gives them
    error: str | None = None


def decide(manifest: Manifest, outputs: Outputs) -> Iterator[Prediction]:
    """One prediction for each image, by the rules that evaluate scores."""
    space, decisions = manifest.space, manifest.decisions
    probabilities = decisions.finished(space, outputs.probabilities)
    logits = logits_to_pool(space, outputs.probabilities)
    found = find_attributes(space, probabilities, decisions.thresholds)
    answers = answers_of(space, probabilities, decisions.thresholds)
    decided, count = decisions.triage(answers, outputs.distances), len(space.classes)
    columns: list[tuple[Any, int, tuple[str, ...]]] = [
        (one.attribute, one.span.column, one.values) for one in columns_of(space)
    ]
    for i, row in enumerate(probabilities.tolist()):
        # By attribute, with the class under None.
        values = {name: texts[answers.values[i, j]] for name, j, texts in columns}
        confidences = {name: float(answers.confidences[i, j]) for name, j, _ in columns}
        words = {name: DECISIONS[decided[i, j]] for name, j, _ in columns}
        yield Prediction(
            label=values.pop(None, None),
            confidence=confidences.pop(None, None),
            decision=words.pop(None, None),
            attributes=tuple(compress(space.attribute_names, found[i])),
            class_probabilities=dict(zip(space.classes, row[:count], strict=True)),
            attribute_probabilities=dict(zip(space.attribute_names, row[count:], strict=True)),
            values=values,
            confidences=confidences,
            decisions=words,
            embedding=None if outputs.features is None else outputs.features[i].copy(),
            logits=logits[i],
            codes=(answers.values[i], answers.confidences[i]),
        )


class Predictor:
    """Labels images with a model folder, such as `artifacts/release`, or with an export.

    An image is a path, a file's bytes, a PIL image, or a uint8 array of [height, width, 3]. An
    array comes with `channels`: "bgr" from OpenCV, "rgb" from most other libraries.
    """

    def __init__(
        self, model: _Path | Model, *, device: DeviceName = "auto", batch_size: int = 32
    ) -> None:
        if device not in get_args(DeviceName):
            raise UserError(f"device is {device!r}; expected 'auto', 'cpu' or 'gpu'.")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise UserError(f"batch_size is {batch_size!r}; expected a whole number from 1.")
        if not isinstance(model, Model):
            model = load_model(release_of(Path(model)), device)
        self.model, self.manifest, self._batch_size = model, model.manifest, batch_size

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
        space, thresholds = self.manifest.space, self.manifest.decisions.thresholds
        return {name: float(thresholds[i]) for name, i in binary_outputs(space).items()}

    @overload
    def predict(self, image: Photo, *, channels: Channels | None = ...) -> Prediction: ...
    @overload
    def predict(
        self, image: Photo, *, boxes: Boxes, box_format: str = ..., channels: Channels | None = ...
    ) -> list[Prediction]: ...
    def predict(
        self,
        image: Photo,
        *,
        boxes: Boxes | None = None,
        box_format: str = "xyxy",
        channels: Channels | None = None,
    ) -> Prediction | list[Prediction]:
        """One image's prediction, or one for each of its boxes. An unreadable image raises."""
        source, name = _as_source(image, channels), _name(image)
        if boxes is None:
            return self.run(self._samples(source, None, name))[0]
        if box_format.endswith("_relative") and not isinstance(source, np.ndarray):
            source = packed_pixels({**self.manifest.pack, "size": None, "format": "raw"}, source)
        whole = _as_boxes(boxes, box_format, getattr(source, "shape", ()))
        return list(self._batched(iter(self._samples(source, whole, name))))

    def predict_many(
        self, images: Iterable[Photo], *, channels: Channels | None = None
    ) -> Iterator[Prediction]:
        """A prediction for each image, in order and as they come. Unreadable ones have `error`."""
        if isinstance(images, str | os.PathLike | bytes | Image.Image):
            raise TypeError("predict_many takes a list of images. For one image, call predict.")
        return self.stream(self.read, (_as_source(image, channels) for image in images))

    def read(
        self, image: Source, boxes: Boxes | None = None, name: str | None = None
    ) -> list[Sample]:
        """Decode a photo once. Threads may call it together."""
        name = name or _name(image)
        whole = None if boxes is None else [Box.of(*box) for box in boxes]
        try:
            return self._samples(image, whole, name)
        except BadImage as error:
            return [Sample(name, box, error=error.reason) for box in whole or (None,)]

    def _samples(self, image: Source, boxes: list[Box] | None, name: str | None) -> list[Sample]:
        if boxes is None:
            return [Sample(name, None, self.model.preprocess(image))]
        return [
            Sample(name, box, error=one) if isinstance(one, str) else Sample(name, box, one)
            for box, one in zip(boxes, self.model.crops(image, boxes), strict=True)
        ]

    def stream(self, read: Callable[[T], list[Sample]], items: Iterable[T]) -> Iterator[Prediction]:
        """Threads call `read` on the next items, while the model runs on a batch."""
        parts = ordered_map(read, items, min(8, core_count()), self._batch_size)
        return self._batched(chain.from_iterable(parts))

    def _batched(self, samples: Iterator[Sample]) -> Iterator[Prediction]:
        while batch := list(islice(samples, self._batch_size)):
            yield from self.run(batch)

    def run(self, samples: Sequence[Sample]) -> list[Prediction]:
        """One batch's predictions, in order."""
        # Only a graph that resizes is given several shapes, and it takes one at a time.
        shapes = groupby((one.pixels for one in samples if one.pixels is not None), np.shape)
        parts = (self.model.outputs(np.stack([*same])) for _, same in shapes)
        made = chain.from_iterable(decide(self.manifest, part) for part in parts)
        found = (Prediction(error=one.error) if one.error else next(made) for one in samples)
        return [replace(p, image=s.image, box=s.box) for p, s in zip(found, samples, strict=True)]


def _name(image: Photo) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None


def _as_source(image: Photo, channels: Channels | None) -> Source:
    """A copy: a camera loop often refills one array, while a thread here has yet to read it."""
    if isinstance(image, Image.Image):
        return _file_of(image)
    if not isinstance(image, np.ndarray):
        return image
    if channels not in get_args(Channels):
        raise UserError(
            "An array needs the order of its channels, since the wrong one changes answers.",
            hint='Add channels="bgr" for an array from OpenCV, or else channels="rgb", which '
            "earlier releases assumed.",
        )
    return (image[..., ::-1] if channels == "bgr" else image).copy()


def _as_boxes(boxes: Boxes, box_format: str, shape: tuple[int, ...]) -> list[Box]:
    """`shape` is the photo's, which only a relative format needs."""
    kind, rows = box_format.removesuffix("_relative"), [list(map(float, box)) for box in boxes]
    if kind not in ("xyxy", "xywh", "cxcywh"):
        expected = "xyxy, xywh or cxcywh, with _relative added for fractions"
        raise UserError(f"box_format is {box_format!r}; expected {expected}.")
    if not all(len(row) == 4 and np.isfinite(row).all() for row in rows):
        raise UserError("Each box must be four numbers. Leave out its score and its class.")
    values = np.reshape(rows, (-1, 2, 2))
    if kind != box_format:
        values = values * (shape[1], shape[0])
    elif rows and values.max() <= 1:
        raise UserError(f'No box passes 1 pixel. For fractions, give box_format="{kind}_relative".')
    if kind == "cxcywh":
        values[:, 0] -= values[:, 1] / 2
    if kind != "xyxy":
        values[:, 1] += values[:, 0]
    return [Box.of(*box.flat) for box in values]


def _file_of(image: Image.Image) -> bytes:
    """So that its orientation, colour profile and transparency count as they do in a file."""
    is_ours = image.format in ("JPEG", "MPO", "PNG", "TIFF") and not image.tell()
    if is_ours and isinstance(image, ImageFile.ImageFile) and image.tile and image.fp:
        image.fp.seek(0)  # it is not loaded yet, so it is still what its file holds
        return image.fp.read()
    file, exif = io.BytesIO(), Image.Exif()
    image.load()
    exif[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
    if image.mode in ("CMYK", "I", "F"):
        image.save(file, "TIFF", exif=exif, compression="raw")
    else:
        in_png = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
        (image if in_png else image.convert("RGBA")).save(file, "PNG", exif=exif, compress_level=0)
    return file.getvalue()
