"""Accept, review or reject: the thresholds, and fitting them on val."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.errors import listed
from ..core.labels import UNKNOWN, LabelSpace
from ..core.splits import NO_GROUP
from ..scoring.answers import Answers, columns_of
from .accept import accept_threshold, effective_size, images_needed
from .reject import reject_threshold
from .stored import StoredDecisions

DECISIONS = ("accept", "review", "reject", None)
ACCEPT, REVIEW, REJECT, UNDECIDED = range(4)


@dataclass(frozen=True)
class Triage:
    """With no precision nothing is accepted or reviewed; with no fraction nothing is rejected."""

    precision: float | None = None
    confidence: float = 0.95
    reject_fraction: float | None = None
    # By column of the label matrix. One that is absent accepts nothing.
    accept_from: Mapping[int, float] = field(default_factory=dict)
    reject_above: float = math.inf

    @property
    def rejects(self) -> bool:
        return self.reject_fraction is not None

    @property
    def is_set(self) -> bool:
        return self.precision is not None or self.rejects

    def __call__(self, answers: Answers, distances: np.ndarray | None) -> np.ndarray:
        """[images, 1 + attributes] of positions in DECISIONS."""
        result = np.full(answers.values.shape, UNDECIDED)
        if self.precision is not None:
            least = [self.accept_from.get(column, math.inf) for column in range(len(result.T))]
            result = np.where(answers.confidences >= least, ACCEPT, REVIEW)
        if distances is not None:
            result[distances > self.reject_above] = REJECT
        return result

    def fitted(
        self,
        space: LabelSpace,
        answers: Answers,
        labels: np.ndarray,
        distances: np.ndarray | None,
        groups: np.ndarray | None = None,
    ) -> tuple["Triage", list[str]]:
        """The same targets with thresholds from these val images, and notes on any missed."""
        groups = np.full(len(labels), NO_GROUP) if groups is None else groups
        triage, kept = self, np.ones(len(labels), bool)
        if self.reject_fraction and distances is not None:
            triage = replace(self, reject_above=reject_threshold(distances, self.reject_fraction))
            kept = distances <= triage.reject_above
        if self.precision is None:
            return triage, []
        risk, accept_from, missed = 1 - self.confidence, {}, {}
        for column in columns_of(space):
            i = column.span.column
            rows = kept & (labels[:, i] != UNKNOWN)
            right = answers.values[rows, i] == labels[rows, i]
            confidences = answers.confidences[rows, i]
            least = accept_threshold(confidences, right, self.precision, risk, groups[rows])
            if least is None:
                missed[column.title] = int(effective_size(groups[rows]))
            else:
                accept_from[i] = least
        unit = "images" if effective_size(groups) == len(groups) else "groups"
        notes = _why_nothing(missed, unit, self.precision, self.confidence)
        return replace(triage, accept_from=accept_from), notes

    def to_json(self, space: LabelSpace) -> dict[str, Any]:
        accept = reject = None
        if self.precision is not None:
            least = {c.attribute: self.accept_from.get(c.span.column) for c in columns_of(space)}
            accept = {
                "precision": self.precision,
                "confidence": self.confidence,
                "label": least.pop(None, None),
                "attributes": least,
            }
        if self.rejects:
            reject = {"share": self.reject_fraction, "distance": self.reject_above}
        return {"accept": accept, "reject": reject}

    @staticmethod
    def of(space: LabelSpace, stored: StoredDecisions) -> "Triage":
        triage = Triage()
        if accept := stored.accept:
            given = [accept.label, *(accept.attributes[one.name] for one in space.attributes)]
            least = {column: value for column, value in enumerate(given) if value is not None}
            triage = Triage(accept.precision, accept.confidence, accept_from=least)
        if reject := stored.reject:
            triage = replace(triage, reject_fraction=reject.share, reject_above=reject.distance)
        return triage


def _why_nothing(
    missed: dict[str, int], unit: str, precision: float, confidence: float
) -> list[str]:
    """`missed` has each column with no threshold, and the effective size of its val."""
    needed, notes = images_needed(precision, 1 - confidence), []
    target = f"{100 * precision:g}% precision at {100 * confidence:g}% confidence"
    if few := [f"{title} (has {size:,})" for title, size in missed.items() if size < needed]:
        notes.append(
            f"Val is too small: {target} needs {needed:,} labelled {unit} with no mistake among "
            f"them, and more with any. Nothing is accepted for: {listed(few)}. "
            "Raise data.split.val, or lower evaluate.accept.precision."
        )
    if weak := [title for title, size in missed.items() if size >= needed]:
        notes.append(
            f"Val's most confident answers have too many mistakes to show {target}, which needs "
            f"{needed:,} {unit} even with none. Nothing is accepted for: {listed(weak)}. "
            "Check those labels, enlarge val, or lower evaluate.accept.precision."
        )
    return notes
