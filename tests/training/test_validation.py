"""Scoring the val split a block at a time."""

import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from trainer.core.errors import UserError
from trainer.core.labels import UNKNOWN, Attribute, LabelSpace
from trainer.metrics.eval_prediction import apply_thresholds, plain_loss, to_probabilities
from trainer.metrics.scores import headline
from trainer.runtime.process_group import ProcessGroup
from trainer.training.config import TrainParams
from trainer.training.validation import Validator

CLASSES, ATTRIBUTES = tuple("abcdefg"), (Attribute("a"), Attribute("c", ("r", "g", "b")))
OWN = {"metrics": {"own": {"type": "mine:metric"}}}


def made(space, images):
    rng = np.random.default_rng(0)
    sizes = [len(space.classes), *(len(one.values) or 2 for one in space.attributes)]
    labels = rng.integers(UNKNOWN, sizes, (images, len(sizes)), np.int32)
    return labels, rng.standard_normal((images, space.width), np.float32)


def validator(space, labels, logits, group=None, **train):
    def ask(parts):
        return (logits[part] for part in parts)

    params = TrainParams(lr=0.1, batch_size=4, **train)
    return partial(Validator(params, space, labels, group or ProcessGroup()), ask)


def all_at_once(space, labels, logits):
    prediction = apply_thresholds(space, labels, to_probabilities(space, logits))
    return {"loss": round(plain_loss(space, labels, logits), 6), **headline(prediction)}


@pytest.fixture
def predictions(monkeypatch):
    """Those that the user's metric is given."""
    given = []

    def metric(prediction):
        given.append(prediction)
        return 0

    monkeypatch.setattr("trainer.metrics.scores.bind_plugin", lambda *_: metric)
    return given


@pytest.mark.parametrize("cells", [30, 100, 1 << 20])
@pytest.mark.parametrize("parts", [(CLASSES, ()), ((), ATTRIBUTES), (CLASSES, ATTRIBUTES)])
def test_blocks_of_any_size_give_the_scores_of_the_whole(monkeypatch, predictions, parts, cells):
    space = LabelSpace(*parts)
    labels, logits = made(space, 53)
    expected = all_at_once(space, labels, logits) | {"own": 0}
    monkeypatch.setattr("trainer.metrics.arrays._CELLS", cells)
    assert validator(space, labels, logits, **OWN)(lambda: False) == expected
    given = np.hstack([predictions[0].class_probability, predictions[0].probability])
    assert np.array_equal(given, to_probabilities(space, logits))


def test_three_processes_give_each_image_once(monkeypatch):
    space = LabelSpace(CLASSES, ATTRIBUTES)
    (labels, logits), sent = made(space, 53), [[], [], []]
    monkeypatch.setattr("trainer.metrics.arrays._CELLS", 30)

    def member(rank, reduce):
        group = SimpleNamespace(rank=rank, world_size=3, all_reduce_array=reduce)
        return validator(space, labels, logits, group)(lambda: False)

    for rank, arrays in enumerate(sent):
        member(rank, lambda array, arrays=arrays: arrays.append(array) or array)
    sums = map(sum, zip(*sent, strict=True))
    assert member(2, lambda _: next(sums)) == all_at_once(space, labels, logits)


def test_memory_does_not_grow_with_images_times_classes(monkeypatch):
    space = LabelSpace(tuple(map(str, range(5000))))
    labels, logits = made(space, 1000)
    monkeypatch.setattr("trainer.metrics.arrays._CELLS", 1 << 15)
    tracemalloc.start()
    validator(space, labels, logits)(lambda: False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes / 10


def test_a_metric_whose_probabilities_cannot_fit_is_refused_at_once(monkeypatch, predictions):
    space = LabelSpace(CLASSES)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000))
    validator(space, *made(space, 53))
    with pytest.raises(UserError, match="53 val images' 7 probabilities needs over"):
        validator(space, *made(space, 53), **OWN)
