"""The mistakes that the model is surest of, which are often wrong labels."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..core.labels import UNKNOWN, Attribute, Span
from ..pack.reader import Pack
from ..scoring.predictions import Predictions
from .settings import without_folders

_SIDE = 160  # pixels; about 8 kB a photo


@dataclass(frozen=True)
class Mistake:
    image: str
    picture: str  # a data: address
    attribute: str | None  # None for the class
    labelled: str
    predicted: str
    confidence: float  # percent, in the wrong answer


def class_mistakes(pack: Pack, predictions: Predictions, most: int) -> list[Mistake]:
    space = predictions.space
    return _surest(
        pack, predictions, [(s, Attribute("", space.classes)) for s in space.class_spans], most
    )


def attribute_mistakes(pack: Pack, predictions: Predictions, most: int) -> list[Mistake]:
    space = predictions.space
    return _surest(pack, predictions, list(zip(space.spans, space.attributes, strict=True)), most)


def _surest(
    pack: Pack, predictions: Predictions, questions: list[tuple[Span, Attribute]], most: int
) -> list[Mistake]:
    """At most one an image."""
    if not questions:
        return []
    answers, sureness = map(
        np.array, zip(*(_answer(predictions, *q) for q in questions), strict=True)
    )
    labels = predictions.labels[:, [span.column for span, _ in questions]].T
    sureness[(labels == UNKNOWN) | (labels == answers)] = -1
    worst, pack_row = sureness.max(axis=0), {name: i for i, name in enumerate(pack.names)}
    mistakes = []
    for row in np.argsort(-worst, kind="stable")[: min(most, (worst >= 0).sum())]:
        which, name = sureness[:, row].argmax(), predictions.names[row]
        attribute = questions[which][1]
        words = attribute.values or ("no", "yes")
        mistakes.append(
            Mistake(
                image=without_folders(name),
                picture=_picture(pack.image(pack_row[name])),
                attribute=attribute.name or None,
                labelled=words[labels[which, row]],
                predicted=words[answers[which, row]],
                confidence=100 * float(worst[row]),
            )
        )
    return mistakes


def _answer(
    predictions: Predictions, span: Span, attribute: Attribute
) -> tuple[np.ndarray, np.ndarray]:
    """[images] twice: the decision, coded like the label, and its probability."""
    probability = predictions.probabilities[:, span.start : span.stop]
    if attribute.values:
        return probability.argmax(axis=1), probability.max(axis=1)
    found = probability[:, 0] > predictions.thresholds[span.start - len(predictions.space.classes)]
    return found.astype(int), np.where(found, probability[:, 0], 1 - probability[:, 0])


def _picture(pixels: np.ndarray) -> str:
    image, data = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    # The page enlarges a tiny image, and JPEG's blocks with it.
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.save(data, kind, **({"quality": 85} if kind == "jpeg" else {}))
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
