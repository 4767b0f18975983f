"""A model's answer in each column, the class and each attribute, with its confidence."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.labels import UNKNOWN, LabelSpace, Span
from .arrays import row_blocks

# In artifacts/eval: a uint8 class activation map under each `cam_key`, for the worst mistakes.
CAM_FILE = "heat-maps.safetensors"
CAMS_PER_GALLERY = 24  # of the class's mistakes and of the attributes', in each split
TOP = 5  # the k of the widest top-k accuracy


@dataclass(frozen=True)
class LabelColumn:
    attribute: str | None  # None for the class
    values: tuple[str, ...]  # by their code in the label matrix
    span: Span

    @property
    def title(self) -> str:
        return "class" if self.attribute is None else self.attribute

    @property
    def is_binary(self) -> bool:
        return self.span.stop - self.span.start < len(self.values)  # one output for two values


@dataclass(frozen=True)
class Answers:
    """Both are [images, 1 + attributes], like the label matrix."""

    values: np.ndarray  # coded like the labels; UNKNOWN for the class where there are no classes
    confidences: np.ndarray  # the probability of that value


def top_k(probabilities: np.ndarray) -> np.ndarray:
    """[images, TOP] from [images, classes]: the likeliest, then UNKNOWN. Ties go to the earlier."""
    left, images = probabilities.astype(np.float64), np.arange(len(probabilities))
    top = np.full((len(left), TOP), UNKNOWN)
    for place in range(min(TOP, left.shape[1])):
        top[:, place] = left.argmax(axis=1)
        left[images, top[:, place]] = -np.inf
    return top


def columns_of(space: LabelSpace) -> list[LabelColumn]:
    pairs = zip(space.attributes, space.spans, strict=True)
    return [
        *(LabelColumn(None, space.classes, span) for span in space.class_spans),
        *(LabelColumn(one.name, one.values or ("no", "yes"), span) for one, span in pairs),
    ]


def answers_of(space: LabelSpace, probabilities: np.ndarray, thresholds: np.ndarray) -> Answers:
    """The likeliest value, or for a binary attribute the side of its threshold."""
    shape = (len(probabilities), 1 + len(space.attributes))
    values = np.full(shape, UNKNOWN, space.label_dtype)
    confidences = np.zeros(shape, np.result_type(probabilities, space.probability_dtype))
    for span in space.class_spans + space.many_valued:
        own = probabilities[:, span.start : span.stop]
        values[:, span.column], confidences[:, span.column] = own.argmax(axis=1), own.max(axis=1)
    columns, outputs = [s.column for s in space.binary], [s.start for s in space.binary]
    cuts = thresholds[[output - len(space.classes) for output in outputs]]
    for rows in row_blocks(probabilities):
        yes = probabilities[rows, outputs]
        values[rows, columns] = yes > cuts
        confidences[rows, columns] = np.where(yes > cuts, yes, 1 - yes)
    return Answers(values, confidences)


def confident_mistakes(
    space: LabelSpace, answers: Answers, labels: np.ndarray, most: int
) -> Iterator[tuple[int, LabelColumn]]:
    """The row and the column of the most confident wrong answers.

    The class has up to `most`, and then the attributes together as many, at most one an image.
    """
    wrong = (labels != UNKNOWN) & (labels != answers.values)
    columns = {column.span.column: column for column in columns_of(space)}
    for kind in (slice(0, 1), slice(1, None)):
        confidence, is_wrong = answers.confidences[:, kind], wrong[:, kind]
        worst = confidence.max(axis=1, where=is_wrong, initial=-1)
        for row in np.argsort(-worst, kind="stable")[: min(most, (worst >= 0).sum())]:
            place = np.where(is_wrong[row], confidence[row], -1).argmax()
            yield int(row), columns[kind.start + int(place)]


def cam_key(split: str, row: int, column: LabelColumn) -> str:
    """`row` counts within the split."""
    return f"{split}/{row}/{column.attribute or ''}"
