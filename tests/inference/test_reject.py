from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.support.damage import garbled
from trainer.core.errors import UserError
from trainer.inference.ood import (
    REJECT_FILE,
    MahalanobisOOD,
    fit_mahalanobis,
    reject_threshold,
    sample_of,
)


def clusters(images, width, rng):
    classes = np.arange(images) % 3
    spreads = np.geomspace(1, 0.05, width)
    return 4 * np.eye(3, width)[classes] + spreads * rng.normal(size=(images, width)), classes


def test_the_distance_is_scipys_mahalanobis_to_the_nearest_class_mean():
    rng = np.random.default_rng(0)
    (features, classes), asked = clusters(300, 8, rng), rng.normal(size=(1100, 8))
    points, unit = (one / np.linalg.norm(one, axis=1, keepdims=True) for one in (features, asked))
    means = np.stack([points[classes == i].mean(axis=0) for i in range(3)])
    shared = np.cov((points - means[classes]).T, ddof=3)
    shared += 0.01 * np.trace(shared) / 8 * np.eye(8)
    wanted = cdist(unit, means, "mahalanobis", VI=np.linalg.inv(shared)).min(axis=1)
    got = fit_mahalanobis(features, classes).distances(7 * asked)
    np.testing.assert_allclose(got, wanted, rtol=1e-4)


@pytest.mark.parametrize("images", [3, 4, 30, 600])
def test_wide_features_of_few_or_many_images_set_strangers_apart(images):
    rng = np.random.default_rng(0)
    training = fit_mahalanobis(*clusters(images, 300, rng))
    own = training.distances(clusters(200, 300, rng)[0])
    others = training.distances(rng.normal(size=(200, 300)))
    assert (others > np.median(own)).mean() > 0.9


@pytest.mark.parametrize("images", [49, 100, 432])
def test_the_limit_rejects_at_most_its_fraction_of_val_and_on_average_of_new_photos(images):
    sets = np.random.default_rng(0).random((2000, images))
    limits = np.array([reject_threshold(one, 0.02) for one in sets])
    assert (sets > limits[:, None]).mean(axis=1).max() <= 0.02
    assert 0.012 < (1 - limits).mean() <= 0.02


def test_a_large_train_split_is_sampled_without_losing_a_rare_class():
    classes = np.repeat([0, 1, 2], [100_000, 3, 40])
    assert np.bincount(classes[sample_of(classes)]).tolist() == [19_992, 3, 10]


@pytest.fixture
def training():
    return fit_mahalanobis(*clusters(12, 8, np.random.default_rng(0)))


def test_a_file_of_another_width_or_kind_is_refused(training, tmp_path):
    training.write(tmp_path)
    assert np.array_equal(MahalanobisOOD.read(tmp_path, 8).means, training.means)
    with pytest.raises(UserError, match="another model's"):
        MahalanobisOOD.read(tmp_path, 4)
    for name, array in vars(training).items():
        for wrong in (array * np.nan, array[None], array[:0], array.astype(np.int32)):
            replace(training, **{name: wrong}).write(tmp_path)
            with pytest.raises(UserError, match=REJECT_FILE):
                MahalanobisOOD.read(tmp_path, 8)


def test_a_garbled_header_is_refused_or_changes_nothing(training, tmp_path):
    training.write(tmp_path)
    rng, file = np.random.default_rng(0), tmp_path / REJECT_FILE
    whole, asked = file.read_bytes(), np.ones((1, 8))
    for _ in range(300):
        file.write_bytes(garbled(whole, rng, 8 + int.from_bytes(whole[:8], "little")))
        try:
            read = MahalanobisOOD.read(tmp_path, 8)
        except UserError as error:
            assert REJECT_FILE in str(error)
        else:
            assert read.distances(asked) == training.distances(asked)
