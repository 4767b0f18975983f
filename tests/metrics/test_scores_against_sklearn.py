import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics

from trainer.core.labels import UNKNOWN, Attribute, LabelSpace
from trainer.metrics.eval_prediction import apply_thresholds, plain_loss, to_probabilities
from trainer.metrics.scores import (
    attribute_table,
    averages,
    class_table,
    confusion,
    headline,
    unscorable,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
seeds, sizes = st.integers(0, 2**31), st.integers(2, 40)


def binary_case(truth, logits, threshold=0.5):
    truth, logits = np.array(truth), np.array(logits, float)
    space = LabelSpace((), tuple(Attribute(f"a{i}") for i in range(truth.shape[1])))
    labels = np.column_stack([np.full(len(truth), UNKNOWN), truth])
    outcome = apply_thresholds(space, labels, to_probabilities(space, logits), threshold)
    return outcome, plain_loss(space, labels, logits)


def class_case(label, logits):
    space = LabelSpace(tuple(f"c{i}" for i in range(logits.shape[1])))
    outcome = apply_thresholds(space, label[:, None], to_probabilities(space, logits))
    return outcome, plain_loss(space, label[:, None], logits)


def percent(fraction):
    return pytest.approx(100 * np.asarray(fraction), abs=1e-4)


def test_the_worked_example():
    outcome, loss = binary_case(
        [[1, 0, 1], [1, 1, 0], [0, 1, 0], [0, 0, 0]],
        [[2, -1, 0.3], [0.2, 1, -2], [-1, 2, 1], [-3, -2, -1]],
    )
    scores = headline(outcome)
    names = ("attr_accuracy", "attr_precision", "attr_recall", "attr_f1")
    assert [scores[name] for name in ("ma", *names)] == [94.4444, 87.5, 87.5, 100, 93.3333]
    assert [scores[f"{name}_strict"] for name in names] == [62.5, 62.5, 75, 68.1818]
    assert loss == pytest.approx(1.068775, abs=1e-6)


@given(seeds, sizes, st.integers(6, 12))
def test_class_scores_leave_out_unknown_labels_and_agree_with_sklearn(seed, images, classes):
    rng, every = np.random.default_rng(seed), list(range(classes))
    label, logits = rng.integers(-1, classes, images), rng.normal(size=(images, classes))
    label[0] = 0
    outcome, loss = class_case(label, logits)
    true, chances = label[label >= 0], softmax(logits[label >= 0], axis=1)
    for k in (1, 5):
        expected = metrics.top_k_accuracy_score(true, chances, k=k, labels=every)
        assert headline(outcome)[f"acc{k}"] == percent(expected)
    assert loss == pytest.approx(metrics.log_loss(true, chances, labels=every))
    matrix = metrics.confusion_matrix(true, chances.argmax(1), labels=every)
    assert confusion(outcome) == {cell: n for cell, n in np.ndenumerate(matrix) if n}
    *expected, support = metrics.precision_recall_fscore_support(
        true, chances.argmax(1), labels=every, zero_division=0
    )
    table = class_table(outcome)
    assert [row["support"] for row in table] == support.tolist()
    for key, column in zip(("precision", "recall", "f1"), expected, strict=True):
        assert [row[key] or 0 for row in table] == percent(column)


@given(seeds, sizes, st.sampled_from([0.2, 0.5, 0.9]))
def test_each_attribute_agrees_with_sklearn_on_its_known_cells(seed, images, threshold):
    rng = np.random.default_rng(seed)
    truth, logits = rng.integers(-1, 2, (images, 3)), rng.normal(size=(images, 3)).round(1)
    truth[:2] = [[0], [1]]
    outcome, _ = binary_case(truth, logits, threshold)
    expected = []
    for column, row in enumerate(attribute_table(outcome)):
        known = truth[:, column] != UNKNOWN
        true, chance = truth[known, column], expit(logits[known, column])
        found = chance > threshold
        ma = metrics.balanced_accuracy_score(true, found)
        ap = metrics.average_precision_score(true, chance)
        rest = metrics.precision_recall_fscore_support(true, found, average="binary")[:3]
        got = [row[key] for key in ("ma", "ap", "precision", "recall", "f1")]
        assert got == percent([ma, ap, *rest])
        expected.append((ma, ap))
    assert [headline(outcome)[key] for key in ("ma", "map")] == percent(np.mean(expected, axis=0))


@given(seeds, sizes)
def test_per_image_and_overall_averages_agree_with_sklearn(seed, images):
    rng = np.random.default_rng(seed)
    truth, logits = rng.integers(0, 2, (images, 4)), rng.normal(size=(images, 4))
    truth[0] = 1
    outcome, loss = binary_case(truth, logits)
    got, found = headline(outcome) | averages(outcome), logits > 0
    for average, keys in {
        "samples": ("attr_precision_strict", "attr_recall_strict", "attr_f1_strict"),
        "micro": ("OP", "OR", "OF1"),
        "macro": ("CP", "CR", "CF1"),
    }.items():
        p, r, *_ = metrics.precision_recall_fscore_support(truth, found, average=average)
        assert [got[key] for key in keys] == percent([p, r, 2 * p * r / (p + r or 1)])
    for key, if_empty in (("attr_accuracy", 1), ("attr_accuracy_strict", 0)):
        jaccard = metrics.jaccard_score(truth, found, average="samples", zero_division=if_empty)
        assert got[key] == percent(jaccard)
    per_cell = metrics.log_loss(truth.ravel(), expit(logits).ravel(), labels=[0, 1])
    assert loss == pytest.approx(4 * per_cell)


def test_an_image_with_no_attribute_is_right_only_if_none_is_found():
    outcome, _ = binary_case(
        [[0, -1], [0, 0], [1, 0], [0, 0]], [[-1, 9], [1, -1], [-1, -1], [-1, -1]]
    )
    scores = headline(outcome)
    for name in ("attr_accuracy", "attr_precision", "attr_recall", "attr_f1"):
        assert (scores[name], scores[f"{name}_strict"]) == (50, 0)


def test_acc5_is_left_out_with_five_classes():
    assert headline(class_case(np.arange(5), np.eye(5))[0]) == {"acc1": 100}


def test_equal_logits_earn_no_credit():
    outcome, _ = class_case(np.arange(10), np.zeros((10, 10)))
    assert headline(outcome) == {"acc1": 10, "acc5": 50}


def test_the_threshold_is_a_probability_that_must_be_exceeded():
    outcome, _ = binary_case([[1], [1], [0]], [[0.3], [0.0], [-0.3]])
    assert outcome.found[:, 0].tolist() == [True, False, False]


def test_an_attribute_with_one_side_is_named_and_left_out_of_ma():
    outcome, _ = binary_case([[1, 1, 0], [0, 1, -1]], [[1, -1, 1], [-1, -1, 1]])
    assert (headline(outcome)["ma"], unscorable(outcome)) == (100, ["a1", "a2"])


def test_an_image_with_no_known_cell_changes_nothing():
    truth, logits = [[1, 0], [0, 1]], [[1, 2], [-1, 3]]
    plain, padded = binary_case(truth, logits), binary_case([*truth, [-1, -1]], [*logits, [9, 9]])
    assert (headline(plain[0]), plain[1]) == (headline(padded[0]), padded[1])


def test_the_likeliest_value_wins_whatever_the_threshold():
    space = LabelSpace((), (Attribute("colour", ("Red", "Green", "Blue")),))
    chances = to_probabilities(space, np.array([[0.0, 0.1, 0.0]]))
    for threshold in (0.01, 0.99):
        outcome = apply_thresholds(space, np.array([[UNKNOWN, 1]]), chances, threshold)
        assert outcome.found.tolist() == [[False, True, False]]


def test_huge_logits_give_a_finite_loss():
    assert binary_case([[1, 0]], [[-1e4, 1e4]])[1] == pytest.approx(2e4)
