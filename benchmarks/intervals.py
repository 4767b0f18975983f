"""How often the paired interval covers a known difference, and how long a comparison takes.

python -m benchmarks.intervals
"""

import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trainer.compare.comparison import RESAMPLES, compare_predictions
from trainer.core.labels import Attribute, LabelSpace
from trainer.intervals.bootstrap import clusters_of, draw, interval
from trainer.scoring.headline import headline
from trainer.scoring.outcome import outcome_of, to_probabilities
from trainer.scoring.predictions import Predictions

RATES = (0.5, 0.3, 0.2)


def simulate(seed: int, images: int, rates: Sequence[float], group: int = 1) -> list[Predictions]:
    """A weaker and a stronger run with correlated errors, on two classes and some attributes.

    `rates` are the attributes' shares of positives. The `group` images of a group share their
    labels and most of their noise.
    """
    rng, groups = np.random.default_rng(seed), np.arange(images) // group
    space = LabelSpace(("no", "yes"), tuple(Attribute(f"a{i}") for i in range(len(rates))))
    shape = (images, 1 + len(rates))
    labels = (rng.random(shape) < [0.5, *rates]).astype(np.int32)[groups]
    names, shared, runs = [str(i) for i in range(images)], rng.normal(size=shape)[groups], []
    for skill in (0.8, 1.0):
        own = 0.8 * rng.normal(size=shape)[groups] + 0.6 * rng.normal(size=shape)
        margin = skill * (2 * labels - 1) + 0.8 * shared + 0.6 * own
        logits = np.column_stack([np.zeros(images), margin])
        chances, thresholds = to_probabilities(space, logits), np.full(len(rates), 0.5)
        runs.append(Predictions(space, names, groups, labels, logits, chances, thresholds))
    return runs


def coverage(
    trials: int,
    images: int,
    resamples: int = RESAMPLES,
    rates: Sequence[float] = RATES,
    group: int = 1,
) -> dict[str, float]:
    """By score, the percentage of intervals that hold the difference on a million images."""
    a, b = (headline(outcome_of(run)) for run in simulate(trials, 10**6, rates))
    hits: Counter[str] = Counter()
    for trial in range(trials):
        runs = simulate(trial, images, rates, group)
        clusters = clusters_of(runs[0].groups)
        first, second = draw([outcome_of(run) for run in runs], clusters, resamples, trial)
        for name in first:
            ends = interval(second[name] - first[name])
            hits[name] += ends["low"] <= b[name] - a[name] <= ends["high"]
    return {name: round(100 * hits[name] / trials, 1) for name in a}


def main() -> None:
    a, b = simulate(0, 10_000, np.linspace(0.02, 0.7, 26).tolist())
    start = time.process_time()
    compare_predictions(a, b)
    print(f"10,000 images, 26 attributes: {time.process_time() - start:.1f} s of one core")
    print("500 images:", coverage(1000, 500), flush=True)
    print("100 groups of 5:", coverage(1000, 500, group=5), flush=True)
    print("500 images, 1% positives:", coverage(1000, 500, rates=(0.01,) * 3))


if __name__ == "__main__":
    main()
