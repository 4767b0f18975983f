"""Augmented copies and frames of a clip are found by their names and their looks."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.ingest.families import find_families

SCENES, EACH = 24, 3
SCENE = np.arange(SCENES * EACH) // EACH
CLASSES = SCENE % 2


def thumbnails(scene):
    """Smooth random pictures, each a little changed, and some mirrored."""
    rng = np.random.default_rng(0)
    coarse = rng.uniform(30, 220, (scene.max() + 1, 4, 4, 3))
    made = [cv2.resize(coarse[s], (8, 8)) + rng.normal(0, 8, (8, 8, 3)) for s in scene]
    made = [one[:, ::-1] if n % 3 == 2 else one for n, one in enumerate(made)]
    return np.clip(made, 0, 255).astype(np.uint8).reshape(len(scene), -1)


def named(template):
    return [
        template.format(n=n, scene=s, step=n % EACH, kind="ab"[s % 2], hash=f"{n * 7919**4:032x}")
        for n, s in enumerate(SCENE.tolist())
    ]


@pytest.mark.parametrize(
    "template",
    [
        "train/{kind}/photo{scene}_jpg.rf.{hash}.jpg",
        "{kind}/VID_{scene:04}_frame_{n}.jpg",
        "{kind}/clip{scene}/{step:06}.jpg",
        "{kind}/frame{step}_of_clip{scene}.png",
        "{kind}/img{scene}_turned{step}_v1.png",
        "split{step}/{kind}/photo{scene}_jpg.rf.{hash}.jpg",
        "rendering{step}/{kind}/{scene}.jpg",
    ],
)
def test_photos_that_share_a_name_and_look_alike_are_a_family(template):
    assert find_families(named(template), CLASSES, thumbnails(SCENE)).tolist() == list(SCENE * EACH)


@pytest.mark.parametrize("template", ["{kind}/IMG_{n:04}.jpg", "{kind}/{kind}_{n}.jpg", "{n}.jpg"])
def test_a_counter_alone_makes_no_family(template):
    found = find_families(named(template), CLASSES, thumbnails(SCENE))
    assert found.tolist() == list(range(len(SCENE)))


def test_unlike_photos_are_no_family_whatever_their_names():
    every = np.arange(len(SCENE))
    found = find_families(named("{kind}/batch{scene}_{step}.jpg"), CLASSES, thumbnails(every))
    assert found.tolist() == list(every)


def test_clips_that_share_a_number_in_other_folders_stay_apart():
    names = [f"side{s // 12}/clip{s % 12}_{n}.jpg" for n, s in enumerate(SCENE)]
    assert find_families(names, CLASSES, thumbnails(SCENE)).tolist() == list(SCENE * EACH)


def test_loose_photos_beside_clips_stay_loose():
    scene = np.r_[SCENE, SCENES + np.arange(40)]
    names = named("VID_{scene}_{step}.jpg") + [f"IMG_{n}.jpg" for n in range(40)]
    found = find_families(names, np.zeros(len(scene), int), thumbnails(scene))
    assert found.tolist() == [*(SCENE * EACH), *range(len(SCENE), len(scene))]


@given(st.lists(st.text("ab01_./", max_size=8), min_size=1, max_size=40))
def test_any_names_give_each_photo_the_first_of_its_family(names):
    every = np.arange(len(names))
    found = find_families(names, every % 2, thumbnails(every // 2))
    assert (found <= every).all() and (found[found] == found).all()
