"""The loss terms, against the formulas in NumPy."""

import numpy as np
import paddle
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.data.loader import Batch
from trainer.training.config import LossParams
from trainer.training.losses import log_softmax
from trainer.training.objective import Objective

BINARY = LabelSpace((), tuple(map(Attribute, "abc")))
CLASSES = LabelSpace(tuple("xyz"))
BOTH = LabelSpace(tuple("xyz"), (Attribute("a"), Attribute("c", ("r", "g")), Attribute("b")))
TRUTH = np.array([[1, 0, 1], [1, 1, 0], [0, 1, 0], [0, 0, 0]])
LOGITS = np.array([[2, -1, 0.3], [0.2, 1, -2], [-1, 2, 1], [-3, -2, -1]])
ATTRIBUTES = np.column_stack([np.full(4, -1), TRUTH])
LABEL = np.array([0, 0, 1, 2])
HOLES = np.array([[0, 1, -1, 0], [-1, -1, 1, 1], [2, 0, 0, -1], [-1, -1, -1, -1]])
P, TRUE_P = expit(LOGITS), softmax(LOGITS, axis=1)[range(4), LABEL]
TERMS = [
    {"label": {"type": kind, "smoothing": 0.1}, "many_valued": {"type": kind, "smoothing": 0.2}}
    | {"binary": {"type": binary, "smoothing": 0.1}}
    for kind, binary in [
        ("cross_entropy", "bce"),
        ("cross_entropy", "weighted_bce"),
        ("focal", "focal"),
        ("class_balanced", "class_balanced"),
        ("focal", "asymmetric"),
    ]
]


def terms_of(objective, logits, batch, update_labels):
    targets = objective.targets(batch, objective.labelled(update_labels))
    return objective.terms(logits, paddle.to_tensor(targets))


def loss_of(space, labels, logits, params, train=None, **mixing):
    """The weighted sum, and its gradient by the logits."""
    objective = Objective(LossParams(**params), space, labels if train is None else train)
    tensor = paddle.to_tensor(logits, "float32", stop_gradient=False)
    terms = terms_of(objective, [tensor], Batch(logits, labels, **mixing), labels)
    total = objective.combine(terms)
    total.backward()
    return float(total), tensor.grad.numpy()


def random_logits(seed=0):
    return np.random.default_rng(seed).normal(size=(4, BOTH.width))


@pytest.mark.parametrize(("kind", "expected"), [("bce", 1.068775), ("weighted_bce", 1.667142)])
def test_bce_matches_the_worked_example(kind, expected):
    found, _ = loss_of(BINARY, ATTRIBUTES, LOGITS, {"binary": {"type": kind}})
    assert found == pytest.approx(expected, abs=1e-6)


def test_cross_entropy_matches_scikit_learn_and_smoothing_matches_paddle():
    plain, _ = loss_of(CLASSES, LABEL[:, None], LOGITS, {})
    assert plain == pytest.approx(log_loss(LABEL, softmax(LOGITS, axis=1)), abs=1e-6)
    smooth, _ = loss_of(CLASSES, LABEL[:, None], LOGITS, {"label": {"smoothing": 0.2}})
    tensors = paddle.to_tensor(LOGITS, "float32"), paddle.to_tensor(LABEL)
    expected = paddle.nn.functional.cross_entropy(*tensors, label_smoothing=0.2)
    assert smooth == pytest.approx(float(expected), abs=1e-6)


def balanced(counts, beta):
    weights = (1 - beta) / (1 - beta ** np.array(counts, float))
    return weights / weights.mean(axis=0)


@pytest.mark.parametrize(
    ("kind", "args", "weights"),
    [
        ("focal", {"gamma": 2}, (1 - TRUE_P) ** 2),
        ("class_balanced", {"beta": 0.9}, balanced([2, 1, 1], 0.9)[LABEL]),
    ],
)
def test_softmax_losses_follow_their_papers(kind, args, weights):
    found, _ = loss_of(CLASSES, LABEL[:, None], LOGITS, {"label": {"type": kind, "args": args}})
    assert found == pytest.approx(np.mean(-weights * np.log(TRUE_P)), abs=1e-6)


SHIFTED, SIDES = np.maximum(P - 0.05, 0), balanced([[2, 2, 1], [2, 2, 3]], 0.9)


@pytest.mark.parametrize(
    ("kind", "args", "positive", "negative"),
    [
        ("focal", {"alpha": 0.25}, 0.25 * (1 - P) ** 2 * np.log(P), 0.75 * P**2 * np.log(1 - P)),
        ("class_balanced", {"beta": 0.9}, SIDES[0] * np.log(P), SIDES[1] * np.log(1 - P)),
        ("asymmetric", {"gamma_positive": 1}, (1 - P) * np.log(P), SHIFTED**4 * np.log1p(-SHIFTED)),
        ("asymmetric", {"margin": 0}, np.log(P), P**4 * np.log(1 - P)),
    ],
)
def test_binary_losses_follow_their_papers(kind, args, positive, negative):
    found, _ = loss_of(BINARY, ATTRIBUTES, LOGITS, {"binary": {"type": kind, "args": args}})
    assert found == pytest.approx(-np.where(TRUTH, positive, negative).sum() / 4, abs=1e-6)


@pytest.mark.parametrize("params", TERMS)
def test_only_known_cells_have_a_gradient_whatever_the_smoothing(params):
    _, gradient = loss_of(BOTH, HOLES, random_logits() + 1, params)
    assert np.array_equal(gradient != 0, HOLES[:, [0, 0, 0, 1, 2, 2, 3]] != -1)


@pytest.mark.parametrize("params", TERMS)
def test_an_image_with_no_known_cell_changes_neither_rates_nor_mean(params):
    logits = random_logits()
    without, _ = loss_of(BOTH, HOLES[:3], logits[:3], params)
    assert loss_of(BOTH, HOLES, logits, params)[0] == pytest.approx(without, abs=1e-6)


@pytest.mark.parametrize("params", TERMS)
def test_huge_logits_leave_loss_and_gradient_finite(params):
    total, gradient = loss_of(BOTH, HOLES, random_logits() * 1e3, params)
    assert np.isfinite(total) and np.isfinite(gradient).all()


@pytest.mark.parametrize("params", TERMS)
def test_a_mixed_image_answers_for_each_sides_known_cells_by_its_fraction(params):
    logits, partners = random_logits(), np.array([1, 0, 3, 2])
    fractions = np.array([0.7, 0.7, 0.2, 0.2])
    _, mixed = loss_of(BOTH, HOLES, logits, params, partners=partners, fractions=fractions)
    own, other = (
        loss_of(BOTH, side, logits, params, HOLES)[1] for side in (HOLES, HOLES[partners])
    )
    assert np.allclose(
        mixed, fractions[:, None] * own + (1 - fractions[:, None]) * other, atol=1e-6
    )


@pytest.mark.parametrize("params", TERMS)
def test_without_its_shift_any_loss_is_least_at_even_odds_for_labels_that_are_even(params):
    even = np.array([[c, a, v, a] for c in range(3) for a in range(2) for v in range(2)])
    lopsided = np.concatenate([even, *[even[:1]] * 30])
    shift = Objective(LossParams(**params), BOTH, lopsided).shift
    if params["label"]["type"] == "class_balanced":
        assert shift[0] < shift[1] - 1 and shift[3] > 1  # it favours what is rare
    params = params | {term: params[term] | {"smoothing": 0} for term in ("label", "many_valued")}
    _, gradient = loss_of(BOTH, even, np.tile(shift, (len(even), 1)), params, lopsided)
    assert gradient.sum(axis=0) == pytest.approx(0, abs=0.01)


def test_unequal_passes_add_up_to_one_large_batch():
    objective, logits = Objective(LossParams(), BOTH, HOLES), random_logits()

    def terms(rows):
        tensor, batch = paddle.to_tensor(logits[rows], "float32"), Batch(logits, HOLES[rows])
        return terms_of(objective, [tensor], batch, HOLES).numpy()

    assert np.allclose(terms([0]) + terms([1, 2, 3]), terms([0, 1, 2, 3]), atol=1e-6)


def test_terms_and_auxiliary_outputs_count_by_their_weights():
    params = {"binary": {"weight": 3}, "many_valued": {"weight": 0}}
    objective = Objective(LossParams(**params, aux={"early": 0.4}), BOTH, HOLES, ["early"])
    main, early = random_logits(0), random_logits(1)
    tensors = [paddle.to_tensor(logits, "float32") for logits in (main, early)]
    terms = terms_of(objective, tensors, Batch(main, HOLES), HOLES)
    named = dict(zip(objective.names, terms.tolist(), strict=True))
    alone = [loss_of(BOTH, HOLES, logits, params)[0] for logits in (main, early)]
    assert alone[1] == pytest.approx(named["early_label"] + 3 * named["early_binary"])
    assert float(objective.combine(terms)) == pytest.approx(alone[0] + 0.4 * alone[1])


@pytest.mark.parametrize(
    ("params", "aux", "message"),
    [
        ({"label": {"weight": 0}}, [], "has weight 0"),
        ({}, ["early"], r"aux: \{early: 0.4\}"),
        ({"aux": {"late": 1}}, [], r"aux: \{\}"),
    ],
)
def test_weights_that_cannot_train_are_refused(params, aux, message):
    with pytest.raises(UserError, match=message):
        Objective(LossParams(**params), CLASSES, LABEL[:, None], aux)


def test_the_log_softmax_of_many_classes_and_its_gradient_are_paddles():
    values = 30 * np.random.default_rng(0).standard_normal((3, 700)).astype(np.float32)
    results = []
    for function in (log_softmax, paddle.nn.functional.log_softmax):
        logits = paddle.to_tensor(values / 10, stop_gradient=False)
        (function(logits) * paddle.to_tensor(values)).sum().backward()
        results.append([function(logits).numpy(), logits.grad.numpy()])
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-4)
