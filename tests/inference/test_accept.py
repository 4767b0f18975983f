from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom

from trainer.core.labels import Attribute, LabelSpace
from trainer.inference.triage import (
    DECISIONS,
    Accept,
    Reject,
    Triage,
    accept_threshold,
    effective_size,
    images_needed,
)
from trainer.metrics.answers import Answers

SETS = 1000
GRID = (np.arange(100_000) + 0.5) / 100_000
# The chance that an answer is right, by its confidence, which is uniform in 0..1.
MODELS = {
    "calibrated": lambda c: 1 - 0.5 * (1 - c) ** 2,
    "just short everywhere": lambda c: np.full_like(c, 0.949),
    "barely rising": lambda c: 0.93 + 0.04 * c,
    "surest are wrong": lambda c: np.where(c > 0.97, 0.6, 0.9 + 0.1 * c),
}


def ungrouped(confidences, right, precision, risk):
    return accept_threshold(confidences, right, precision, risk, np.full(len(right), -1))


def accepting(label, attributes):
    return Accept(precision=0.95, confidence=0.95, label=label, attributes=attributes)


def simulate(model, images, count=SETS):
    """The true precision and coverage of the threshold that each val set gives, if any."""
    rng, chance = np.random.default_rng(0), MODELS[model]
    truth = np.cumsum(chance(GRID)[::-1])[::-1] / np.arange(len(GRID), 0, -1)
    sets = rng.random((count, images))
    found = (ungrouped(c, rng.random(images) < chance(c), 0.95, 0.05) for c in sets)
    least = np.array([one for one in found if one is not None])
    return truth[np.searchsorted(GRID, least)], 1 - least


@pytest.mark.slow
@pytest.mark.parametrize("images", [100, 300])
@pytest.mark.parametrize("model", MODELS)
def test_true_precision_misses_the_target_in_at_most_a_twentieth_of_val_sets(model, images):
    precision, _ = simulate(model, images)
    assert (precision < 0.95).sum() <= binom.ppf(0.99, SETS, 0.05)


def test_a_large_val_accepts_most_of_what_could_be():
    _, coverage = simulate("calibrated", 2000, 20)
    assert len(coverage) == 20
    assert np.median(coverage) > 0.8 * np.sqrt(0.3)  # where the true precision is 0.95


@pytest.mark.parametrize(("precision", "needed"), [(0.95, 59), (0.98, 149), (0.99, 299)])
def test_so_many_right_answers_suffice_and_one_fewer_does_not(precision, needed):
    assert images_needed(precision, 0.05) == needed
    sure, right = np.linspace(0.5, 1, needed), np.ones(needed, bool)
    assert 0.499 < ungrouped(sure, right, precision, 0.05) < 0.4999
    assert ungrouped(sure[1:], right[1:], precision, 0.05) is None


def test_what_is_accepted_of_val_meets_the_clopper_pearson_bound_in_any_order():
    rng, found = np.random.default_rng(0), 0
    for _ in range(100):
        sure = rng.random(rng.integers(600)).round(rng.integers(1, 4))  # with ties
        right, order = rng.random(len(sure)) < 0.7 + 0.35 * sure, rng.permutation(len(sure))
        least = ungrouped(sure, right, 0.9, 0.05)
        assert least == ungrouped(sure[order], right[order], 0.9, 0.05)
        if least is not None:
            kept, found = right[sure >= least], found + 1
            assert beta.ppf(0.05, kept.sum(), (~kept).sum() + 1) >= 0.9
    assert found > 30


def test_wrong_labels_among_the_surest_answers_do_not_stop_the_search():
    sure = np.linspace(1, 0.5, 500)
    assert ungrouped(sure, np.arange(500) >= 3, 0.95, 0.05) < 0.5


def test_each_column_has_its_own_threshold_and_a_missed_one_says_why():
    space = LabelSpace(("a", "b"), (Attribute("rare"), Attribute("hard")))
    labels, sure = np.ones((100, 3), int), np.linspace(1, 0.5, 100)[:, None].repeat(3, 1)
    labels[58:, 1], labels[::2, 2], labels[80:, 0] = -1, 0, 0
    answers = Answers(np.ones_like(labels), sure)
    triage, (few, weak) = Triage(accepting(None, {})).fitted(space, answers, labels, None)
    assert "needs 59 labelled" in few and "rare (has 58)" in few
    assert "too many mistakes" in weak and "for: hard." in weak
    words = np.array(DECISIONS)[triage(answers, None)]
    assert words[:, 0].tolist() == ["accept"] * 80 + ["review"] * 20
    assert set(words[:, 1:].flat) == {"review"}


def test_a_far_photo_is_rejected_in_every_column_however_sure():
    triage = Triage(accepting(0.8, {"hat": 0.6}), Reject(share=0.1, distance=5))
    answers = Answers(np.zeros((3, 2), int), np.array([[0.8, 0.5], [0.7, 0.7], [1, 1]]))
    decided = triage(answers, np.array([5, 1, 5.1]))
    words = [["accept", "review"], ["review", "accept"], ["reject", "reject"]]
    assert np.array(DECISIONS)[decided].tolist() == words


def test_with_no_precision_asked_for_an_answer_is_rejected_or_has_no_decision():
    answers = Answers(np.zeros((2, 1), int), np.ones((2, 1)))
    assert np.array(DECISIONS)[Triage()(answers, None)].tolist() == [[None], [None]]
    decided = Triage(reject=Reject(share=0.1, distance=5))(answers, np.array([1, 9]))
    assert np.array(DECISIONS)[decided].tolist() == [[None], ["reject"]]


@pytest.mark.parametrize("sizes", [[10] * 30, [10] * 100, [1] * 150 + [40] * 10])
def test_the_bound_holds_where_a_groups_images_are_right_or_wrong_together(sizes):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    wrongly_accepted = 0
    for _ in range(SETS):
        sure = rng.random(len(sizes))[groups] + 0.01 * rng.random(len(groups))
        right = (rng.random(len(sizes)) < 0.949)[groups]
        wrongly_accepted += accept_threshold(sure, right, 0.95, 0.05, groups) is not None
    assert wrongly_accepted <= binom.ppf(0.99, SETS, 0.05)


@pytest.mark.parametrize(("count", "accepts"), [(58, False), (59, True), (200, True)])
def test_as_many_groups_are_needed_as_independent_images(count, accepts):
    groups = np.repeat(np.arange(count), 10)
    sure = np.random.default_rng(0).uniform(0.5, 1, len(groups))
    least = accept_threshold(sure, np.ones(len(groups), bool), 0.95, 0.05, groups)
    assert (least is not None and least < sure.min()) == accepts == (least is not None)


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=30))
def test_the_effective_size_is_kishs(groups):
    sizes = [*Counter(one for one in groups if one >= 0).values(), *[1] * groups.count(-1)]
    assert effective_size(np.array(groups)) == pytest.approx(
        len(groups) ** 2 / np.dot(sizes, sizes)
    )
