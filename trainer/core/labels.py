"""The one label model: a class, attributes, or both, with any cell unknown; and the splits.

Labels are an integer matrix of [images, 1 + attributes]. Column 0 is the class's index; a binary
attribute holds 0 or 1, and a many-valued one its value's index. Logits are [images, outputs]:
the classes first, then one output for a binary attribute and one a value for the others.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

SPLITS = ("train", "val", "test")
NO_GROUP = -1
UNKNOWN = -1
_MANY_OUTPUTS = 1000


@dataclass(frozen=True)
class Attribute:
    name: str
    values: tuple[str, ...] = ()  # empty for a binary attribute

    @property
    def outputs(self) -> list[str]:
        return [f"{self.name}={value}" for value in self.values] or [self.name]


@dataclass(frozen=True)
class Span:
    """Where one attribute stands: its label column and its range of outputs."""

    column: int
    start: int
    stop: int


@dataclass(frozen=True)
class LabelSpace:
    classes: tuple[str, ...] = ()
    attributes: tuple[Attribute, ...] = ()

    @cached_property
    def attribute_names(self) -> list[str]:
        """The name of each output after the classes, such as `hat` or `colour=Red`."""
        return [name for attribute in self.attributes for name in attribute.outputs]

    @property
    def width(self) -> int:
        """The number of outputs."""
        return len(self.classes) + len(self.attribute_names)

    @cached_property
    def label_dtype(self) -> np.dtype:
        """The narrowest that holds every label. With many columns, int32 would fill the memory."""
        most = max(2, len(self.classes), *(len(one.values) for one in self.attributes))
        return np.min_scalar_type(-most - 1)

    @property
    def packed_dtype(self) -> np.dtype:
        """Of a whole data set's labels."""
        is_wide = len(self.attribute_names) > _MANY_OUTPUTS
        return self.label_dtype if is_wide else np.dtype(np.int32)

    @property
    def probability_dtype(self) -> np.dtype:
        """Of a whole split's attribute probabilities."""
        return np.dtype(np.float32 if len(self.attribute_names) > _MANY_OUTPUTS else np.float64)

    @cached_property
    def spans(self) -> list[Span]:
        """One for each attribute."""
        spans, start = [], len(self.classes)
        for column, attribute in enumerate(self.attributes, 1):
            spans.append(Span(column, start, start + len(attribute.outputs)))
            start = spans[-1].stop
        return spans

    @cached_property
    def binary(self) -> list[Span]:
        return [s for s, a in zip(self.spans, self.attributes, strict=True) if not a.values]

    @cached_property
    def many_valued(self) -> list[Span]:
        return [s for s, a in zip(self.spans, self.attributes, strict=True) if a.values]

    @cached_property
    def class_spans(self) -> list[Span]:
        """The class as one span, or nothing where there are no classes."""
        return [Span(0, 0, len(self.classes))] if self.classes else []

    def attribute_truth(self, labels: np.ndarray) -> np.ndarray:
        """Labels as int8 [images, attribute outputs] of 1, 0 and UNKNOWN."""
        truth = np.empty((len(labels), self.width), np.int8)
        truth[:, [s.start for s in self.binary]] = labels[:, [s.column for s in self.binary]]
        for span in self.many_valued:
            value = labels[:, [span.column]]
            chosen = value == np.arange(span.stop - span.start)
            truth[:, span.start : span.stop] = np.where(value == UNKNOWN, UNKNOWN, chosen)
        return truth[:, len(self.classes) :]

    def to_json(self) -> dict[str, Any]:
        attributes = [{"name": a.name, "values": list(a.values)} for a in self.attributes]
        return {"classes": list(self.classes), "attributes": attributes}

    @staticmethod
    def from_json(value: dict[str, Any]) -> "LabelSpace":
        attributes = (Attribute(a["name"], tuple(a["values"])) for a in value["attributes"])
        return LabelSpace(tuple(value["classes"]), tuple(attributes))
