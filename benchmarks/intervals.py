"""How often the 95% intervals cover a known score or difference, and find a real gain.

python -m benchmarks.intervals [images] [seeds] [time]
"""

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtri

from trainer.commands.experiments.comparison import Comparison
from trainer.core.labels import Attribute, LabelSpace
from trainer.metrics.bootstrap import Resampled, resample, unseen_error
from trainer.metrics.eval_prediction import outcome_of, to_probabilities
from trainer.metrics.intervals import difference, score_intervals
from trainer.metrics.predictions import Predictions
from trainer.metrics.scores import every_score

RATES = (0.5, 0.3, 0.2)
RESAMPLES = 512
# At 85% accuracy, two seeds then get 9% of the images differently right or wrong.
_SHARED = 0.88
_POPULATION_CELLS = 1_500_000
_CASES: dict[str, dict[str, Any]] = {
    "500 images": {"images": 500},
    "20 images": {"images": 20},
    "200 images, 99% right": {"images": 200, "skill": 2.3},
    "100 groups of 5": {"images": 500, "group": 5},
    "8 groups of 25": {"images": 200, "group": 25},
    "3 attributes, 5 positives each": {"images": 500, "rates": (0.01,) * 3},
    "20 attributes, 2 positives each": {"images": 200, "rates": (0.01,) * 20},
}


def simulate(
    seed: int, images: int, rates: Sequence[float], group: int = 1, skill: float = 1
) -> list[Predictions]:
    """A weaker and a stronger run with correlated errors, on two classes and some attributes.

    `rates` are the attributes' fractions of positives. The `group` images of a group share their
    labels and most of their noise.
    """
    rng, groups = np.random.default_rng(seed), np.arange(images) // group
    space = LabelSpace(("no", "yes"), tuple(Attribute(f"a{i}") for i in range(len(rates))))
    shape = (images, 1 + len(rates))
    labels = (rng.random(shape) < [0.5, *rates]).astype(np.int32)[groups]
    names, shared, runs = [str(i) for i in range(images)], rng.normal(size=shape)[groups], []
    for own_skill in (0.8 * skill, skill):
        own = 0.8 * rng.normal(size=shape)[groups] + 0.6 * rng.normal(size=shape)
        margin = own_skill * (2 * labels - 1) + 0.8 * shared + 0.6 * own
        logits = np.column_stack([np.zeros(images), margin])
        blocks, halves = [to_probabilities(space, logits)], np.full(len(rates), 0.5)
        runs.append(Predictions.of(space, names, groups, labels, blocks, halves))
    return runs


def coverage(
    trials: int,
    images: int,
    rates: Sequence[float] = RATES,
    group: int = 1,
    skill: float = 1,
    only: Sequence[str] = ("acc1", "ma", "map", "attr_f1"),
    resamples: int = RESAMPLES,
) -> dict[str, float]:
    """The percentage of intervals that hold the truth: by score, and by "SCORE difference"."""
    population = simulate(trials, _POPULATION_CELLS // len(rates), rates, skill=skill)
    a, b = (every_score(outcome_of(run), only) for run in population)
    hits: dict[str, list[bool]] = defaultdict(list)
    for trial in range(trials):
        runs = simulate(trial, images, rates, group, skill)
        sides, groups = [[outcome_of(run)] for run in runs], runs[0].groups
        for name, ends in score_intervals(sides[1][0], groups, resamples, trial, only).items():
            hits[name].append(ends["low"] <= b[name] <= ends["high"])
        for name, (first, second) in resample(sides, groups, resamples, trial, only).items():
            found = difference(first, second)
            hits[f"{name} difference"].append(found.low <= b[name] - a[name] <= found.high)
    return {name: round(100 * float(np.mean(each)), 1) for name, each in hits.items()}


def simulate_seeds(
    rng: np.random.Generator, images: int, seeds: int, spread: float, gain: float
) -> np.ndarray:
    """bool [2 recipes, seeds, images]: who is right. The first recipe's accuracy is 85.

    A run's true accuracy is its recipe's, plus `spread` points of normal noise. Images are hard
    for all runs alike, and each run has its own luck on each besides. Where there is a `gain`,
    the recipes also differ in which images they find hard.
    """
    hard, other = rng.normal(size=(2, 1, images))
    hard = np.stack([hard, 0.97 * hard + np.sqrt(1 - 0.97**2) * other if gain else hard])
    skill = ndtri((rng.normal(85, spread, (2, seeds, 1)) + np.array([[[0]], [[gain]]])) / 100)
    luck = rng.standard_normal((2, seeds, images), np.float32)
    return np.asarray(skill + np.sqrt(_SHARED) * hard + np.sqrt(1 - _SHARED) * luck > 0)


def seed_coverage(
    trials: int, images: int, seeds: int, spread: float, gain: float = 0
) -> dict[str, float]:
    """The percentage of intervals of acc1 that hold the true gain, and of those above 0.

    The interval is compare's own. The resamples are one dense product, which is far quicker.
    """
    rng, covered, better = np.random.default_rng(0), 0, 0
    weights = rng.multinomial(images, np.full(images, 1 / images), RESAMPLES).T.astype(np.float32)
    for _ in range(trials):
        right = simulate_seeds(rng, images, seeds, spread, gain)
        draws = (right.reshape(-1, images).astype(np.float32) @ weights).reshape(2, seeds, -1)
        scores = right.mean(axis=2)
        unseen = np.array([unseen_error(one, np.array([images])) for one in scores.reshape(-1, 1)])
        a, b = map(Resampled, scores, draws / images, unseen.reshape(2, seeds, 2))
        found = difference(a, b)
        covered += found.low <= gain <= found.high
        better += found.low > 0
    return {"covered": round(100 * covered / trials, 1), "better": round(100 * better / trials, 1)}


def main(parts: Sequence[str]) -> None:
    if "time" in parts:
        a, b = simulate(0, 10_000, np.linspace(0.02, 0.7, 26).tolist())
        start = time.process_time()
        Comparison([a], [b])
        print(f"10,000 images, 26 attributes: {time.process_time() - start:.1f} s of one core")
    if "images" in parts:
        for title, case in _CASES.items():
            print(f"{title}:", coverage(1000, **case), flush=True)
    if "seeds" in parts:
        for seeds, (spread, gain) in product((3, 5), [(1, 0), (0.5, 2)]):
            found = seed_coverage(1000, 2000, seeds, spread, gain)
            print(f"{seeds} seeds, spread {spread}, gain {gain}:", found, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ("time", "images", "seeds"))
