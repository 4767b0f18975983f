import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_ind

from benchmarks.intervals import coverage, seed_coverage, simulate
from tests.support.made_project import MIXED, made_labels, made_logits, made_predictions
from trainer.core.labels import Attribute, LabelSpace
from trainer.metrics.bootstrap import Resampled, WeightedScores, clusters_of
from trainer.metrics.eval_prediction import outcome_of
from trainer.metrics.intervals import difference, proportion_interval, score_intervals, score_slices
from trainer.metrics.scores import count, every_score, headline


@settings(max_examples=25)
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
    whole = outcome_of(run)
    kept = count(whole).scorable
    if (count(repeated).scorable != kept).any():  # see the test of a missed attribute
        want = {name: score for name, score in want.items() if name not in ("ma", "map")}
    for name, score in want.items():
        assert 100 * got[name][0] == pytest.approx(score, abs=2e-4)


def test_an_attribute_that_a_resample_misses_keeps_its_own_score():
    space = LabelSpace((), (Attribute("rare"), Attribute("common")))
    labels = np.array([[-1, 1, 0], [-1, 0, 1], [-1, 0, 0]])
    outcome = outcome_of(made_predictions(space, labels, np.array([[-2, 1], [-1, 2], [-1, -1.0]])))
    got = WeightedScores(outcome, np.arange(3))(np.array([[0], [1], [2.0]]))
    assert [got["ma"][0], got["map"][0]] == pytest.approx([(0.5 + 1) / 2, (1 / 3 + 1) / 2])


def class_run(right, groups=None):
    logits = np.stack([right, ~right], axis=1).astype(np.float32)
    return made_predictions(LabelSpace(("a", "b")), np.zeros((len(right), 1), int), logits, groups)


def acc1_interval(run, seed=0):
    return score_intervals(outcome_of(run), run.groups, 2000, seed)["acc1"]


def test_accuracy_interval_matches_the_binomial_formula():
    half = 196 * np.sqrt(0.8 * 0.2 / 1000)
    got = acc1_interval(class_run(np.arange(1000) < 800))
    assert got == pytest.approx({"low": 80 - half, "high": 80 + half}, abs=0.25)


def test_copies_in_a_group_add_no_confidence():
    right = np.arange(100) < 80
    copies = class_run(np.repeat(right, 10), groups=np.repeat(np.arange(100), 10))
    assert acc1_interval(copies) == pytest.approx(acc1_interval(class_run(right)), abs=0.3)


def test_the_seed_alone_decides_the_resamples():
    run = class_run(np.arange(997) < 800)
    assert acc1_interval(run, 1) == acc1_interval(run, 1) != acc1_interval(run, 2)


def test_rare_attributes_leave_each_score_well_inside_its_interval():
    outcome = outcome_of(simulate(0, 400, [0.5] * 5 + [0.004] * 40)[0])
    ends = score_intervals(outcome, np.arange(400), 400, 0)
    for name in ("ma", "map"):
        low, high = ends[name].values()
        assert 0.2 < (headline(outcome)[name] - low) / (high - low) < 0.9


@pytest.mark.parametrize("images", [1, 7, 300])
@pytest.mark.parametrize("right", [False, True])
def test_a_score_of_0_or_100_gets_the_exact_interval(images, right):
    low, high = binomtest(images * right, images).proportion_ci()
    got = acc1_interval(class_run(np.full(images, right)))
    assert got == pytest.approx({"low": 100 * low, "high": 100 * high}, abs=1e-3)


@settings(max_examples=25)
@given(st.integers(0, 2**31), st.integers(1, 12), st.sampled_from([-99, 2, 99]), st.integers(0, 3))
def test_every_interval_has_width_and_holds_its_score(seed, images, skill, group_count):
    rng = np.random.default_rng(seed)
    labels, groups = made_labels(MIXED, images, rng), rng.integers(-1, group_count, images)
    outcome = outcome_of(made_predictions(MIXED, labels, made_logits(MIXED, labels, rng, skill)))
    scores, ends = every_score(outcome), score_intervals(outcome, groups, 100, 0)
    found = [{"score": score, **ends[name]} for name, score in scores.items()]
    slices = score_slices(outcome, groups, {"shop": rng.choice(["a", "b"], images)}, 100, 0)
    found += [one for row in slices["shop"]["values"] for one in row["scores"].values()]
    for one in found:
        assert 0 <= one["low"] <= one["score"] <= one["high"] <= 100
        assert one["high"] - one["low"] > 1


def test_a_proportions_interval_is_wilsons_and_counts_groups():
    hits, alone = np.arange(40) < 30, np.full(40, -1)
    low, high = binomtest(30, 40).proportion_ci(method="wilson")
    wanted = pytest.approx({"low": 100 * low, "high": 100 * high}, abs=1e-3)
    assert proportion_interval(hits, alone) == wanted
    assert proportion_interval(np.repeat(hits, 5), np.repeat(np.arange(40), 5)) == wanted


@pytest.mark.slow
def test_intervals_cover_the_truth_in_93_to_98_percent_of_trials():
    covered = coverage(trials=400, images=300, resamples=320, only=["acc1", "ma"])
    assert all(93 <= percentage <= 98 for percentage in covered.values())


def test_ma_is_covered_with_five_positives_an_attribute():
    covered = coverage(120, 250, rates=(0.02,) * 3, only=["ma"], resamples=128)
    assert min(covered.values()) >= 94


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5])
def test_a_tie_between_noisy_seeds_is_covered_in_93_to_98_percent_of_trials(seeds):
    assert 93 <= seed_coverage(500, 500, seeds, spread=1)["covered"] <= 98


def test_with_no_noise_from_images_the_interval_is_welchs():
    a, b = np.array([0.80, 0.83, 0.81]), np.array([0.84, 0.85, 0.89, 0.82])
    sides = (Resampled(s, np.tile(s[:, None], 10), np.zeros((len(s), 2))) for s in (a, b))
    got = difference(*sides)
    low, high = ttest_ind(b, a, equal_var=False).confidence_interval()
    assert (got.low, got.high) == pytest.approx((100 * low, 100 * high), abs=1e-3)
