import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_ind

from benchmarks.intervals import coverage, seed_coverage, simulate
from tests.support.made_project import MIXED, made_labels, made_logits, made_predictions
from trainer.core.labels import LabelSpace
from trainer.intervals.bootstrap import WeightedScores, clusters_of, draw, interval
from trainer.intervals.seeds import Seeds, pooled_interval
from trainer.scoring.attributes import attribute_table
from trainer.scoring.headline import every_score, headline
from trainer.scoring.outcome import outcome_of


@settings(max_examples=40)
@given(st.integers(0, 2**31), st.integers(1, 25) | st.just(700))
def test_weighted_scores_equal_the_scores_of_the_repeated_rows(seed, images):
    rng = np.random.default_rng(seed)
    labels = made_labels(MIXED, images, rng, unknown=0.3)
    labels[rng.random(images) < 0.2, 0] = -1
    logits = made_logits(MIXED, labels, rng).round(images // 300)  # with ties
    run = made_predictions(MIXED, labels, logits)
    clusters = clusters_of(rng.integers(-1, 6, images))
    weights = rng.integers(0, 3, clusters.max() + 1)
    weights[0] += 1
    got = WeightedScores(outcome_of(run), clusters)(weights[:, None].astype(float))
    repeated = outcome_of(run.take(np.repeat(np.arange(images), weights[clusters])))
    want = every_score(repeated)
    tables = list(zip(attribute_table(outcome_of(run)), attribute_table(repeated), strict=True))
    for name, key in (("ma", "ma"), ("map", "ap")):
        # An attribute that the resample cannot score keeps its own score.
        each = [whole[key] if part[key] is None else part[key] for whole, part in tables]
        if name in got:
            want[name] = np.mean([score for score in each if score is not None])
    for name, score in want.items():
        assert 100 * got[name][0] == pytest.approx(score, abs=2e-4)
    assert all(np.isnan(got[name][0]) for name in got.keys() - want.keys() - {"attr_f1"})


def class_run(right, groups=None):
    logits = np.stack([right, ~right], axis=1).astype(np.float32)
    return made_predictions(LabelSpace(("a", "b")), np.zeros((len(right), 1), int), logits, groups)


def acc1_interval(run, seed=0):
    (draws,) = draw([outcome_of(run)], clusters_of(run.groups), 2000, seed)
    return interval(draws["acc1"])


def test_accuracy_interval_matches_the_binomial_formula():
    half = 196 * np.sqrt(0.8 * 0.2 / 1000)
    got = acc1_interval(class_run(np.arange(1000) < 800))
    assert got == pytest.approx({"low": 80 - half, "high": 80 + half}, abs=0.25)


def test_copies_in_a_group_add_no_confidence():
    right = np.arange(100) < 80
    copies = class_run(np.repeat(right, 10), groups=np.repeat(np.arange(100), 10))
    assert acc1_interval(copies) == acc1_interval(class_run(right))


def test_the_seed_alone_decides_the_resamples():
    run = class_run(np.arange(997) < 800)
    assert acc1_interval(run, 1) == acc1_interval(run, 1) != acc1_interval(run, 2)


def test_rare_attributes_leave_each_score_near_the_middle_of_its_interval():
    outcome = outcome_of(simulate(0, 400, [0.5] * 5 + [0.004] * 40)[0])
    (draws,) = draw([outcome], np.arange(400), 400, 0)
    for name in ("ma", "map"):
        low, high = interval(draws[name]).values()
        assert 0.3 < (headline(outcome)[name] - low) / (high - low) < 0.7


def test_paired_interval_covers_the_true_difference_in_93_to_97_percent_of_trials():
    covered = coverage(trials=600, images=300, resamples=320, only=["acc1", "ma"])
    assert 93 <= covered["acc1"] <= 97
    assert 93 <= covered["ma"] <= 97


def test_attributes_with_five_positives_are_covered():
    assert coverage(100, 250, 128, rates=(0.02,) * 3, only=["ma"])["ma"] >= 92


@pytest.mark.parametrize("seeds", [3, 5])
def test_a_tie_between_noisy_seeds_is_covered_in_93_to_98_percent_of_trials(seeds):
    assert 93 <= seed_coverage(500, 500, seeds, spread=1)["covered"] <= 98


def test_with_no_noise_from_images_the_interval_is_welchs():
    a, b = np.array([0.80, 0.83, 0.81]), np.array([0.84, 0.85, 0.89, 0.82])
    got = pooled_interval(*(Seeds(side, np.tile(side[:, None], 10)) for side in (a, b)))
    low, high = ttest_ind(b, a, equal_var=False).confidence_interval()
    assert got == pytest.approx({"low": 100 * low, "high": 100 * high}, abs=1e-3)
