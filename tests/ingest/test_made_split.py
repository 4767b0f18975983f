import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainer.ingest.split import TEST, TRAIN, VAL, make_split


def split(labels, units=None, shares=(0.1, 0.2), seed=0, order=None):
    labels = np.asarray(labels, np.int32).reshape(len(labels), -1)
    rows = np.arange(len(labels)) if order is None else order
    units = np.arange(len(labels)) if units is None else np.asarray(units)
    return make_split(labels[rows], units[rows], [f"{n}.jpg" for n in rows], shares, seed)


@given(st.lists(st.integers(5, 200), min_size=1, max_size=6), st.integers(0, 99))
def test_each_class_gets_its_shares_to_within_one_image(sizes, seed):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    sides = split(classes, seed=seed)
    for label, size in enumerate(sizes):
        counts = np.bincount(sides[classes == label], minlength=3)
        assert counts.min() >= 1
        assert abs(counts[VAL] - 0.1 * size) <= 1 and abs(counts[TEST] - 0.2 * size) <= 1


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 12)), min_size=1, max_size=80))
def test_a_group_stays_whole_and_train_is_never_empty(rows):
    classes, groups = np.array(rows).T
    sides = split(classes, groups)
    assert all(len(set(sides[groups == group])) == 1 for group in groups)
    assert TRAIN in sides


@given(st.integers(0, 99))
def test_the_order_of_the_rows_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    labels, order = rng.integers(-1, 3, (60, 3)), rng.permutation(60)
    assert np.array_equal(split(labels)[order], split(labels, order=order))


@given(st.integers(0, 99))
def test_a_rare_attribute_reaches_every_split(seed):
    rng = np.random.default_rng(seed)
    labels = np.zeros((500, 4), int)
    labels[:, 0] = rng.integers(0, 3, 500)
    for column in (1, 2, 3):
        labels[rng.choice(500, 10, replace=False), column] = 1
    sides = split(labels)
    assert all(set(sides[labels[:, column] == 1]) == {TRAIN, VAL, TEST} for column in (1, 2, 3))


def test_a_tenth_more_images_moves_few_old_ones():
    rng = np.random.default_rng(0)
    labels = np.c_[rng.integers(0, 5, 5500), rng.random((5500, 8)) < np.geomspace(0.01, 0.5, 8)]
    for columns in (labels[:, :1], labels):
        assert (split(columns)[:5000] != split(columns[:5000])).mean() < 0.02


def test_classes_keep_their_shares_among_many_common_attributes():
    rng = np.random.default_rng(0)
    labels = np.c_[rng.integers(0, 3, 900), rng.random((900, 20)) < 0.25]
    sides = split(labels)
    for label in range(3):
        assert abs((sides[labels[:, 0] == label] == TEST).mean() - 0.2) < 0.01


def test_the_seed_chooses_the_split_and_a_share_of_zero_is_empty():
    classes = np.arange(100) % 2
    assert not np.array_equal(split(classes), split(classes, seed=1))
    assert np.bincount(split(classes, shares=(0, 0.3))).tolist() == [70, 0, 30]


def test_many_tiny_classes_still_fill_val_and_test_and_stay_in_train():
    classes = np.arange(600) // 3
    sides = split(classes)
    assert set(classes[sides == TRAIN]) == set(classes)
    assert abs((sides == VAL).mean() - 0.1) < 0.04 and abs((sides == TEST).mean() - 0.2) < 0.04
