"""`train.augment.flip: auto` mirrors only where the data shows that this keeps the labels."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from trainer.commands.doctor.trial import StopAfter
from trainer.core.errors import Interrupted
from trainer.core.labels import UNKNOWN, Attribute, LabelSpace
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare
from trainer.training import mirroring
from trainer.training.mirroring import choose_flip


def drawn(glyph, seed, side=40):
    """A letter somewhere on noise. `d` is the mirror image of `b`, and `o` and `x` go both ways."""
    rng = np.random.default_rng(seed)
    image = rng.integers(80, size=(side, side, 3), dtype=np.uint8)
    place = rng.integers([0, 24], [side - 20, side - 4]).tolist()
    cv2.putText(image, glyph.replace("d", "b"), place, 0, 1, (255, 255, 255), 3)
    return image[:, ::-1].copy() if glyph == "d" or (glyph != "b" and rng.integers(2)) else image


def pack_of(images, classes, attribute=None, groups=-1):
    """All in the train split."""
    attributes = () if attribute is None else (Attribute("facing"),)
    return SimpleNamespace(
        space=LabelSpace(tuple(map(str, range(max(classes) + 1))), attributes),
        labels=np.column_stack([classes, attribute] if attributes else [classes]),
        label_column="label",
        index={"group": np.broadcast_to(groups, len(images))},
        rows=lambda split: np.arange(len(images)),
        image=images.__getitem__,
    )


def letters(glyphs, count, **options):
    classes = np.arange(count) % len(glyphs)
    return pack_of([drawn(glyphs[c], n, **options) for n, c in enumerate(classes)], classes)


def test_labels_that_mirroring_keeps_get_the_flip():
    assert choose_flip(letters("ox", 80)) == (0.5, "mirroring keeps the labels")


@pytest.mark.parametrize(("glyphs", "side"), [("bd", 40), ("oxbd", 40), ("oxbd", 128)])
def test_letters_that_mirroring_swaps_get_none_wherever_they_stand(glyphs, side):
    flip, reason = choose_flip(letters(glyphs, 120, side=side))
    assert flip == 0 and "harder to tell when mirrored" in reason


def test_handwritten_digits_get_none():
    digits = load_digits()
    images = np.repeat(digits.images[:300, ..., None] * 15, 3, axis=3).astype(np.uint8)
    flip, reason = choose_flip(pack_of(images, digits.target[:300]))
    assert flip == 0 and "harder to tell when mirrored" in reason


@pytest.mark.slow
def test_one_mirrored_pair_among_many_classes_is_found():
    classes = np.arange(600) % 30
    tints = np.random.default_rng(0).uniform(0.3, 1, (30, 3))
    tints[29] = tints[28]
    glyphs = "o" * 28 + "bd"
    images = [(drawn(glyphs[c], n) * tints[c]).astype(np.uint8) for n, c in enumerate(classes)]
    assert choose_flip(pack_of(images, classes))[0] == 0
    assert choose_flip(pack_of(images, np.minimum(classes, 28)))[0] == 0.5


def test_a_rare_and_partly_unknown_facing_attribute_stops_the_flip_that_the_class_allows():
    numbers = np.arange(400)
    classes, facing = numbers % 2, (numbers % 21 == 0).astype(int)
    images = np.stack([drawn("bd"[facing[n]], n) for n in numbers.tolist()])
    images[classes == 1, :4] = 200
    facing[1::5] = UNKNOWN
    assert choose_flip(pack_of(images, classes, facing)) == (
        0.0,
        "facing 'yes' is harder to tell when mirrored",
    )


@pytest.mark.parametrize("glyphs", ["ox", "bd", "oxbd"])
@pytest.mark.parametrize("count", [1, 2, 5, 20])
def test_little_data_gets_none(glyphs, count):
    assert choose_flip(letters(glyphs, count))[0] == 0


def test_a_column_that_the_check_cannot_learn_gets_none():
    pack, unrelated = letters("ox", 80), np.arange(80) // 40
    pack = pack_of([pack.image(n) for n in range(80)], pack.labels[:, 0], unrelated)
    assert choose_flip(pack) == (0.0, "the train split does not show that mirroring keeps facing")


def test_frames_of_one_clip_do_not_pass_for_a_mirrored_label():
    clips = np.arange(60).repeat(6)
    images = [drawn("ox"[clip % 2], clip) for clip in clips.tolist()]
    assert choose_flip(pack_of(images, clips % 2, groups=clips))[0] == 0.5


def test_the_features_of_the_mirror_image_are_those_that_it_would_get():
    image = drawn("b", 0, side=64)
    own, mirrored = mirroring._features(image), mirroring._features(image[:, ::-1].copy())
    np.testing.assert_allclose(own[::-1], mirrored, atol=1e-4)


def test_a_large_split_is_only_sampled():
    pack, read = letters("ox", 100), set()
    large = pack_of(range(50_000), np.arange(50_000) % 2)
    large.image = lambda row: read.add(row) or pack.image(row % 100)
    choose_flip(large)
    assert len(read) == 400


def packed(folder, glyphs):
    for number in range(120):
        file = folder / "photos" / "AB"[number % 2] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(drawn(glyphs[number % 2], number)).save(file)
    prepare(DataParams(path=str(folder / "photos")), folder / "pack", folder / "data.json")
    return folder / "pack"


@pytest.mark.parametrize(("glyphs", "flip"), [("ox", 0.5), ("bd", 0.0)])
def test_a_run_records_its_choice_and_resumes_to_that_numbers_weights(
    trial, tmp_path, capsys, glyphs, flip
):
    common = {"pack": packed(tmp_path, glyphs), "epochs": 1}
    auto = trial(augment={"flip": "auto"}, **common)
    with pytest.raises(Interrupted):
        auto.run(StopAfter(2))
    auto.run()
    shown, fixed = capsys.readouterr().out, trial(augment={"flip": flip}, **common).run()
    assert f"auto chose {flip:g}" in shown and "Resuming" in shown
    assert auto.metrics() == fixed.metrics() | {"flip": flip}
    assert auto.outputs()["weights.safetensors"] == fixed.outputs()["weights.safetensors"]


def test_a_frozen_backbone_keeps_its_cached_features(trial, tmp_path):
    pack = packed(tmp_path, "ox")
    run = trial({"freeze": True}, pack=pack, augment={"flip": "auto"}, epochs=1).run()
    assert run.metrics()["flip"] == 0 and list(run.folder.glob("runs/features"))
