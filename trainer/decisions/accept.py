"""The confidence from which answers have a given precision, with a bound behind it.

Picking the best of many thresholds by their Clopper-Pearson bounds would spoil the bound. So they
are tested in a fixed order, from the surest answers down, and a failure stops the walk. One
confident mistake, often a wrong label, would then stop it at once. So the walk starts again at a
few places that are fixed beforehand, and the starts share the risk. A walk that reaches the next
start adds its share to that one's (the fallback procedure of multiple testing).
"""

import math

import numpy as np


def images_needed(precision: float, risk: float) -> int:
    """How many answers, with no mistake among them, show `precision` at confidence 1 - `risk`."""
    return math.ceil(math.log(risk) / math.log(precision))


def accepted_counts(confidences: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As the threshold falls: how many answers it accepts, and how many of those are right."""
    order = np.argsort(-confidences, kind="stable")
    counts = np.flatnonzero(np.diff(confidences[order], append=-np.inf)) + 1  # ties go in together
    return counts, np.cumsum(right[order])[counts - 1]


def accept_threshold(
    confidences: np.ndarray, right: np.ndarray, precision: float, risk: float
) -> float | None:
    """The least confidence to accept, from val's answers and whether each is right.

    The chance that the true precision from there up is below `precision` is at most `risk`. None
    where no threshold can be shown to reach it.
    """
    from scipy.special import bdtr  # slow to import, and predict has no use for it

    counts, hits = accepted_counts(confidences, right)
    # At most the risk exactly where the lower Clopper-Pearson bound reaches the precision.
    p_values = bdtr(counts - hits, counts, 1 - precision)
    starts = np.searchsorted(counts, _starts(len(right), precision, risk)).tolist()
    accepted, allowed = 0, 0.0
    for start, stop in zip(starts, [*starts[1:], len(counts)], strict=False):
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


def _starts(images: int, precision: float, risk: float) -> list[int]:
    """The fewest answers that could pass on one share of the risk, and its doublings."""
    shares = 0
    while images_needed(precision, risk / (shares + 1)) * 2**shares <= images:
        shares += 1
    return [images_needed(precision, risk / shares) * 2**step for step in range(shares)]
