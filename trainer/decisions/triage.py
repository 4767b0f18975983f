"""Accept, review or reject: the thresholds, fitting them on val, and what they reach."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.errors import listed
from ..core.labels import UNKNOWN, LabelSpace
from ..scoring.answers import Answers, columns_of
from ..scoring.ratios import percent
from .accept import accept_threshold, images_needed
from .reject import reject_threshold
from .stored import StoredDecisions

DECISIONS = ("accept", "review", "reject")
ACCEPT, REVIEW, REJECT = range(3)


@dataclass(frozen=True)
class Triage:
    """With no precision nothing goes to review, and with no share nothing is rejected."""

    precision: float | None = None
    confidence: float = 0.95
    reject_share: float | None = None
    # By column of the label matrix. One that is absent accepts nothing.
    accept_from: Mapping[int, float] = field(default_factory=dict)
    reject_above: float = math.inf

    @property
    def rejects(self) -> bool:
        return self.reject_share is not None

    @property
    def is_set(self) -> bool:
        return self.precision is not None or self.rejects

    def __call__(self, answers: Answers, distances: np.ndarray | None) -> np.ndarray:
        """[images, 1 + attributes] of ACCEPT, REVIEW and REJECT."""
        result = np.full(answers.values.shape, ACCEPT)
        if self.precision is not None:
            least = [self.accept_from.get(column, math.inf) for column in range(len(result.T))]
            result[answers.confidences < least] = REVIEW
        if distances is not None:
            result[distances > self.reject_above] = REJECT
        return result

    def fitted(
        self, space: LabelSpace, answers: Answers, labels: np.ndarray, distances: np.ndarray | None
    ) -> tuple["Triage", list[str]]:
        """The same aims with thresholds from these val images, and a line on each aim missed."""
        triage, kept, notes = self, np.ones(len(labels), bool), []
        if self.reject_share is not None and distances is not None:
            triage = replace(self, reject_above=reject_threshold(distances, self.reject_share))
            kept = distances <= triage.reject_above
            if len(labels) < (needed := math.ceil(1 / self.reject_share) - 1):
                notes.append(
                    f"To reject only {100 * self.reject_share:g}% of new photos, val needs "
                    f"{needed:,} images. With {len(labels):,}, expect {1 / (len(labels) + 1):.1%}."
                )
        if self.precision is None:
            return triage, notes
        risk, accept_from, missed = 1 - self.confidence, {}, []
        for column in columns_of(space):
            i = column.span.column
            rows = kept & (labels[:, i] != UNKNOWN)
            right = answers.values[rows, i] == labels[rows, i]
            least = accept_threshold(answers.confidences[rows, i], right, self.precision, risk)
            if least is None:
                missed.append((column.title, len(right)))
            else:
                accept_from[i] = least
        notes += _why_nothing(missed, self.precision, self.confidence)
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
            reject = {"share": self.reject_share, "distance": self.reject_above}
        return {"accept": accept, "reject": reject}

    @staticmethod
    def of(space: LabelSpace, stored: StoredDecisions) -> "Triage":
        triage = Triage()
        if accept := stored.accept:
            given = [accept.label, *(accept.attributes[one.name] for one in space.attributes)]
            least = {column: value for column, value in enumerate(given) if value is not None}
            triage = Triage(accept.precision, accept.confidence, accept_from=least)
        if reject := stored.reject:
            triage = replace(triage, reject_share=reject.share, reject_above=reject.distance)
        return triage


def _why_nothing(missed: list[tuple[str, int]], precision: float, confidence: float) -> list[str]:
    """`missed` has each column with no threshold, and the val images that it had."""
    needed, notes = images_needed(precision, 1 - confidence), []
    aim = f"{100 * precision:g}% precision at {100 * confidence:g}% confidence"
    if few := [f"{title} (has {count:,})" for title, count in missed if count < needed]:
        notes.append(
            f"Val is too small: {aim} needs {needed:,} labelled images with no mistake among "
            f"them, and more with any. Nothing is accepted for: {listed(few)}. "
            "Raise data.split.val, or lower evaluate.accept.precision."
        )
    if weak := [title for title, count in missed if count >= needed]:
        notes.append(
            f"Val's surest answers have too many mistakes to show {aim}, which needs {needed:,} "
            f"images even with none. Nothing is accepted for: {listed(weak)}. Check those labels, "
            "enlarge val, or lower evaluate.accept.precision."
        )
    return notes


def reached(decided: np.ndarray, values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """One column's coverage, over its known labels, and its precision if it accepts any."""
    known = labels != UNKNOWN
    accepted = known & (decided == ACCEPT)
    scores = {"coverage": percent(accepted.sum() / known.sum())} if known.any() else {}
    if accepted.any():
        scores["precision"] = percent((values == labels)[accepted].mean())
    return scores
