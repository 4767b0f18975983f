"""Sample order, the loader, the eval transform and augmentation."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from trainer.data import augment
from trainer.data.augment import AugmentParams
from trainer.data.loader import Loader, Sampler, augmented_batches
from trainer.models.preprocessing import Preprocessing

STEPS = {
    "resized_crop": 0.3,
    "pad_crop": 3,
    "flip": 0.5,
    "rand_augment": 9,
    "color_jitter": 0.4,
    "erase": 0.5,
    "mixup": 0.8,
    "cutmix": 1.0,
}


def noise(height, width, seed=0):
    image = np.random.default_rng(seed).integers(30, 220, (height, width, 3), np.uint8)
    image.flags.writeable = False  # as a pack's memory map is
    return image


def pack_of(images):
    """Each image's label is its number."""
    return SimpleNamespace(image=images.__getitem__, labels=np.arange(len(images))[:, None])


def epoch_pixels(params, epoch=0, workers=0, start=0, seed=0):
    pack = pack_of([noise(20 + i, 30 - i, i) for i in range(11)])
    make = augmented_batches(pack, Preprocessing(16, 12), params, seed)
    loader = Loader(Sampler(np.arange(11), seed, 2, 2), make, workers=workers)
    return [b.inputs.tobytes() for u in loader.updates(epoch, start) for b in u.batches]


@given(st.integers(1, 90), st.integers(1, 9), st.integers(1, 4), st.integers(1, 3))
def test_every_image_is_seen_once_an_epoch(count, batch, accum, processes):
    sampler = Sampler(np.arange(count) * 3, 1, batch, accum, processes)
    seen = []
    for global_batch in sampler.global_batches(2):
        shards = [sampler.micro_batches(global_batch, rank) for rank in range(processes)]
        assert len({len(shard) for shard in shards}) == 1  # or a process would wait for ever
        assert all(len(rows) <= batch for shard in shards for rows in shard)
        seen += [row for shard in shards for rows in shard for row in rows]
    assert sorted(seen) == list(range(0, 3 * count, 3))
    assert len(sampler.global_batches(2)) == sampler.updates_per_epoch


def test_each_epoch_and_seed_has_its_own_repeatable_shuffle():
    def shuffle(seed, epoch):
        return tuple(np.concatenate(Sampler(np.arange(50), seed, 8).global_batches(epoch)))

    assert len({shuffle(seed, epoch) for seed in range(3) for epoch in range(3)}) == 9
    assert shuffle(1, 2) == shuffle(1, 2)


def test_workers_and_resuming_change_no_pixel():
    params = AugmentParams(**STEPS)
    alone = epoch_pixels(params)
    assert epoch_pixels(params, workers=3) == alone
    assert epoch_pixels(params, workers=2, start=1) == alone[2:]


@pytest.mark.parametrize("key", STEPS)
def test_each_step_is_random_and_differs_between_epochs(key):
    params = AugmentParams(**{key: STEPS[key]})
    make = augmented_batches(
        pack_of([noise(20, 24, i) for i in range(8)]), Preprocessing(16, 12), params, 0
    )
    first, second = (make(epoch, np.arange(8)).inputs for epoch in (0, 1))
    assert params.is_random
    assert not np.array_equal(first, second)


def test_without_augmentation_training_sees_the_eval_transform():
    params, preprocessing, image = (
        AugmentParams(flip=0, mixup=0),
        Preprocessing(16, 12, 0.9),
        noise(20, 24),
    )
    assert not params.is_random
    batch = augmented_batches(pack_of([image]), preprocessing, params, 0)(3, np.array([0]))
    assert np.array_equal(batch.inputs[0], preprocessing(image))


def test_a_workers_exception_reaches_the_caller():
    def make(epoch, rows):
        raise LookupError("unreadable")

    with pytest.raises(LookupError, match="unreadable"):
        list(Loader(Sampler(np.arange(9), 0, 2), make, workers=2).updates(0))


@given(*[st.integers(1, 40)] * 4, st.sampled_from([None, 0.875]), st.integers(0, 99))
def test_any_image_becomes_the_inputs_size(height, width, rows, columns, crop, seed):
    transform = augment.build_augment(AugmentParams(**STEPS), Preprocessing(rows, columns, crop))
    result = transform(noise(height, width), np.random.default_rng(seed))
    assert (result.shape, result.dtype) == ((rows, columns, 3), np.uint8)


def test_center_crop_keeps_the_middle_without_distortion():
    image = noise(20, 40)
    assert np.array_equal(Preprocessing(10, 6, center_crop=0.5)(image), image[5:15, 17:23])


def test_flip_mirrors_left_and_right():
    image = noise(5, 7)
    assert np.array_equal(augment.flip(image, np.random.default_rng(0), 1), image[:, ::-1])


def test_pad_crop_reaches_every_shift():
    image, rng = np.zeros((9, 7, 3), np.uint8), np.random.default_rng(0)
    image[4, 3] = 255
    places = {tuple(np.argwhere(augment.pad_crop(image, rng, 2))[0, :2]) for _ in range(300)}
    assert places == {(row, column) for row in range(2, 7) for column in range(1, 6)}


def test_resized_crop_keeps_at_least_its_fraction_of_the_area():
    image = np.dstack([*np.indices((100, 100)), np.zeros((100, 100))]).astype(np.uint8)
    rng = np.random.default_rng(0)
    crops = [augment.resized_crop(image, rng, Preprocessing(100, 100), 0.4) for _ in range(100)]
    areas = [(np.ptp(c[..., 0]) + 1.0) * (np.ptp(c[..., 1]) + 1.0) / 1e4 for c in crops]
    assert 0.39 < min(areas) < 0.45 and max(areas) > 0.85


@given(st.integers(64, 400), st.integers(64, 400), st.integers(0, 99))
def test_a_crop_that_shrinks_much_averages_fine_detail_and_keeps_coarse(height, width, seed):
    down, across = np.indices((height, width))
    image = np.dstack([down % 2 * 200, across % 2 * 200, across * 255 / width]).astype(np.uint8)
    crop = augment.resized_crop(image, np.random.default_rng(seed), Preprocessing(12, 12), 0.3)
    assert crop.shape == (12, 12, 3)
    assert np.abs(crop[..., :2].astype(int) - 100).max() <= 1
    assert (np.diff(crop[..., 2].astype(int)) > 5).all()


def test_color_jitter_matches_pillows_enhancers():
    image = noise(12, 12) // 2 + 40
    factors = np.random.default_rng(4).uniform(0.7, 1.3, 3)
    expected = Image.fromarray(image)
    kinds = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for kind, factor in zip(kinds, factors, strict=True):
        expected = kind(expected).enhance(factor)
    found = augment.color_jitter(image, np.random.default_rng(4), 0.3)
    assert np.abs(found.astype(int) - np.asarray(expected)).max() <= 3


def test_erasing_covers_up_to_a_third_at_the_asked_rate():
    image, rng = noise(40, 40), np.random.default_rng(0)
    fractions = np.array([(augment.erase(image, rng, 0.25) != image).mean() for _ in range(400)])
    assert 0.19 < (fractions > 0).mean() < 0.31
    assert 0.25 < fractions.max() < 0.36


@pytest.mark.parametrize(
    ("name", "pillow"),
    [
        ("autocontrast", ImageOps.autocontrast),
        ("invert", ImageOps.invert),
        ("posterize", lambda x: ImageOps.posterize(x, 2)),
        ("solarize", lambda x: ImageOps.solarize(x, 128)),
        ("color", lambda x: ImageEnhance.Color(x).enhance(1.45)),
        ("contrast", lambda x: ImageEnhance.Contrast(x).enhance(1.45)),
        ("brightness", lambda x: ImageEnhance.Brightness(x).enhance(1.45)),
        ("sharpness", lambda x: ImageEnhance.Sharpness(x).enhance(1.45)),
        ("rotate", lambda x: x.rotate(15, Image.Resampling.BILINEAR)),
        ("translate_x", lambda x: x.rotate(0, translate=(9, 0), fillcolor=(128,) * 3)),
    ],
)
def test_rand_augments_operations_match_pillows(name, pillow):
    image = noise(40, 40)
    found, expected = (
        augment.OPERATIONS[name](image, 0.5),
        np.asarray(pillow(Image.fromarray(image))),
    )
    assert np.abs(found.astype(int) - expected)[6:-6, 6:-6].max() <= 5


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
@given(st.integers(1, 7), st.integers(0, 99))
def test_mixed_fractions_are_those_of_the_pixels(kind, count, seed):
    pack = pack_of([np.full((10, 14, 3), 40 * i, np.uint8) for i in range(count)])
    make = augmented_batches(pack, Preprocessing(10, 14), AugmentParams(**{kind: 1.0}), seed)
    batch = make(0, np.arange(count)[::-1])
    own, partners, fractions = batch.labels[:, 0], batch.labels[batch.partners, 0], batch.fractions
    expected = 40 * (fractions * own + (1 - fractions) * partners)
    assert np.allclose(batch.inputs.mean(axis=(1, 2, 3)), expected, atol=0.51)
    assert (own != partners).sum() == count // 2 * 2
    # Each image's labels count once in all, which is what lets the loss divide by a plain count.
    assert np.allclose(np.bincount(own, fractions) + np.bincount(partners, 1 - fractions), 1)


@pytest.mark.parametrize(
    ("shape", "rows", "columns"),
    [((40, 10), (0, 20), (12, 17)), ((6, 60), (8, 11), (0, 30)), ((1, 900), (9, 10), (0, 30))],
)
def test_a_letterbox_keeps_the_shape_and_pads_the_rest_with_grey(shape, rows, columns):
    expected = np.full((20, 30, 3), 128, np.uint8)
    expected[slice(*rows), slice(*columns)] = 7
    image = np.full((*shape, 3), 7, np.uint8)
    assert np.array_equal(Preprocessing(20, 30, letterbox=True)(image), expected)


def test_under_a_letterbox_a_random_crop_keeps_a_square_square():
    image = np.zeros((400, 100, 3), np.uint8)
    image[180:220, 30:70] = 255
    rng, preprocessing = np.random.default_rng(0), Preprocessing(64, 64, letterbox=True)
    for _ in range(20):
        white = augment.resized_crop(image, rng, preprocessing, 0.7)[..., 0] > 200
        assert abs(white.any(axis=0).sum() - white.any(axis=1).sum()) <= 1
