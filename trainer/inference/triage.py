"""Selective classification: the thresholds that accept, review or reject, fitted on val."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from ..core.errors import listed
from ..core.labels import NO_GROUP, UNKNOWN, LabelSpace
from ..core.params import NonNegative, Section, Share
from ..metrics.answers import Answers, columns_of
from .accept import accept_threshold, effective_size, images_needed
from .ood import reject_threshold

DECISIONS = ("accept", "review", "reject", None)
ACCEPT, REVIEW, REJECT, UNDECIDED = range(4)
_Fraction = Annotated[float, Field(gt=0, lt=1)]


class Accept(Section):
    precision: _Fraction
    confidence: _Fraction
    label: Share | None  # the least confidence to accept; None accepts nothing
    attributes: dict[str, Share | None]  # likewise, in the order of the label space


class Reject(Section):
    share: _Fraction
    distance: NonNegative


@dataclass(frozen=True)
class Triage:
    """With no `accept` nothing is accepted or reviewed; with no `reject` nothing is rejected."""

    accept: Accept | None = None
    reject: Reject | None = None

    def __call__(self, answers: Answers, distances: np.ndarray | None) -> np.ndarray:
        """[images, 1 + attributes] of positions in DECISIONS."""
        result = np.full(answers.values.shape, UNDECIDED)
        if self.accept:
            # None becomes NaN, which no confidence reaches.
            least = np.array([self.accept.label, *self.accept.attributes.values()], float)
            result = np.where(answers.confidences >= least, ACCEPT, REVIEW)
        if self.reject and distances is not None:
            result[distances > self.reject.distance] = REJECT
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
        accept, reject, kept = self.accept, self.reject, np.ones(len(labels), bool)
        if reject and distances is not None:
            reject = Reject(share=reject.share, distance=reject_threshold(distances, reject.share))
            kept = distances <= reject.distance
        if not accept:
            return Triage(None, reject), []
        risk, least, missed = 1 - accept.confidence, {}, {}
        for column in columns_of(space):
            i = column.span.column
            rows = kept & (labels[:, i] != UNKNOWN)
            right = answers.values[rows, i] == labels[rows, i]
            least[column.attribute] = found = accept_threshold(
                answers.confidences[rows, i], right, accept.precision, risk, groups[rows]
            )
            if found is None:
                missed[column.title] = int(effective_size(groups[rows]))
        accept = accept.model_copy(update={"label": least.pop(None, None), "attributes": least})
        unit = "images" if effective_size(groups) == len(groups) else "groups"
        return Triage(accept, reject), _why_nothing(missed, unit, accept)


def _why_nothing(missed: dict[str, int], unit: str, accept: Accept) -> list[str]:
    """`missed` has each column with no threshold, and the effective size of its val."""
    needed, notes = images_needed(accept.precision, 1 - accept.confidence), []
    target = f"{100 * accept.precision:g}% precision at {100 * accept.confidence:g}% confidence"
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
