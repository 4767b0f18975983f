"""The confidence from which answers have a given precision."""

import math

import numpy as np

from ..core.labels import NO_GROUP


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
