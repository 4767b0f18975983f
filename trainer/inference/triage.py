"""Selective classification: the thresholds that accept, review or reject, fitted on val."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from ..core.errors import listed
from ..core.labels import NO_GROUP, UNKNOWN, LabelSpace
from ..core.params import Fraction, NonNegative, Section
from ..metrics.answers import Answers, columns_of
from .ood import reject_threshold

DECISIONS = ("accept", "review", "reject", None)
ACCEPT, REVIEW, REJECT, UNDECIDED = range(4)
_Fraction = Annotated[float, Field(gt=0, lt=1)]


class Accept(Section):
    precision: _Fraction
    confidence: _Fraction
    label: Fraction | None  # the least confidence to accept; None accepts nothing
    attributes: dict[str, Fraction | None]  # likewise, in the order of the label space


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


def images_needed(precision: float, risk: float) -> int:
    """How many answers, with no mistake among them, show `precision` at confidence 1 - `risk`."""
    return math.ceil(math.log(risk) / math.log(precision))


def effective_size(groups: np.ndarray) -> float:
    """How many independent images these are worth (Kish): for equal groups, the group count."""
    return float(_effective_sizes(groups)[-1]) if len(groups) else 0.0


def _effective_sizes(groups: np.ndarray) -> np.ndarray:
    """Of the first image, the first two, and so on: images squared over summed squared sizes."""
    order, earlier = np.argsort(groups, kind="stable"), np.empty(len(groups))
    earlier[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    earlier[groups == NO_GROUP] = 0
    # An image that joins k others raises its group's squared size by 2k + 1.
    return np.arange(1, len(groups) + 1) ** 2 / np.cumsum(2 * earlier + 1)


def accepted_counts(confidences: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As the threshold falls: how many answers it accepts, and how many of those are right."""
    order = np.argsort(-confidences, kind="stable")
    counts = np.flatnonzero(np.diff(confidences[order], append=-np.inf)) + 1  # ties go in together
    return counts, np.cumsum(right[order])[counts - 1]


def accept_threshold(
    confidences: np.ndarray, right: np.ndarray, precision: float, risk: float, groups: np.ndarray
) -> float | None:
    """The least confidence to accept, from val's answers, whether each is right, and its group.

    The chance that the true precision from there up is below `precision` is at most `risk`. None
    where no threshold can be shown to reach it.

    Picking the best of many thresholds by their Clopper-Pearson bounds would void the bound. So
    they are tested in a fixed sequence, from the most confident answers down, until one fails. One
    confident mistake, often a wrong label, would then end the search at once. So it restarts at a
    few places that are fixed beforehand, which divide the risk among them. A sequence that reaches
    the next start passes its part of the risk on (the fallback procedure of multiple testing).

    Images of one group may be right or wrong together, so the bound uses their effective number.
    """
    from scipy.special import betainc  # slow to import, and predict has no use for it

    counts, hits = accepted_counts(confidences, right)
    sizes = _effective_sizes(groups[np.argsort(-confidences, kind="stable")])[counts - 1]
    firsts = _starts(sizes.max(initial=0), precision, risk)
    if not firsts:
        return None
    # With groups the size can fall again. A threshold that could never pass must not end a search.
    counts, hits, sizes = (values[sizes >= firsts[0]] for values in (counts, hits, sizes))
    hits = np.maximum(hits * sizes / counts, 1e-9)
    # The binomial tail: at most the risk where the lower Clopper-Pearson bound reaches `precision`.
    p_values = betainc(hits, sizes - hits + 1, precision)
    starts = np.searchsorted(np.maximum.accumulate(sizes), firsts).tolist()
    accepted, allowed = 0, 0.0
    for start, stop in zip(starts, [*starts[1:], len(counts)], strict=True):
        allowed += risk / len(starts)
        failures = np.flatnonzero(p_values[start:stop] > allowed)
        passed = failures[0] if len(failures) else stop - start
        if passed:
            accepted = counts[start + passed - 1]
        if len(failures):
            allowed = 0.0
    if not accepted:
        return None
    # Midway to the next answer, so that an export's last digits move no image across it.
    ranked = np.append(np.sort(confidences)[::-1], 0.999 * confidences.min())
    return float(ranked[accepted - 1 : accepted + 1].mean())


def _starts(images: float, precision: float, risk: float) -> list[int]:
    """The fewest answers that could pass on one part of the risk, and its doublings."""
    parts = 0
    while images_needed(precision, risk / (parts + 1)) * 2**parts <= images:
        parts += 1
    return [images_needed(precision, risk / parts) * 2**step for step in range(parts)]
