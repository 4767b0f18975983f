"""Augmented copies and frames of a clip are found by their names and their looks."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.made_data import packed
from trainer.core.boxes import Box, sample_id
from trainer.core.errors import UserError
from trainer.core.labels import SPLITS, LabelSpace
from trainer.ingest.audit import Audit
from trainer.ingest.config import SplitParams
from trainer.ingest.dataset import OPEN, Dataset
from trainer.ingest.duplicates import Copies
from trainer.ingest.families import find_families, with_related_grouped
from trainer.ingest.listing import Entry
from trainer.ingest.split import choose_splits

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


def split_of(entries, **params):
    """Each kept sample's split, for samples that look nothing alike."""
    every = np.arange(len(entries))
    space, labels = LabelSpace(("a", "b")), (every % 2).reshape(-1, 1).astype(np.int32)
    pins = np.full(len(every), OPEN)
    given = np.array([SPLITS.index(entry.split or "train") for entry in entries])
    data = Dataset(every, entries, space, labels, Copies(every, every), pins, given, Audit())
    data = with_related_grouped(data, thumbnails(every))
    data, origin = choose_splits(data, SplitParams(**params), "")
    return dict(zip(data.entries, data.splits.tolist(), strict=True)), origin


def boxed(photo, left, **fields):
    box = Box(left, 0, left + 5, 5)
    return Entry(sample_id(photo, box), box=box, **fields)


def sides(splits, key):
    found = {}
    for entry, side in splits.items():
        found.setdefault(key(entry), set()).add(side)
    return found


def test_the_boxes_of_a_photo_stay_on_one_side():
    splits, _ = split_of([boxed(f"{n}.jpg", left) for n in range(30) for left in range(4)])
    assert len(splits) == 120 and set(splits.values()) == {0, 1, 2}
    assert all(len(one) == 1 for one in sides(splits, lambda entry: entry.photo).values())


def test_many_videos_are_split_whole():
    entries = [boxed(f"{v}/{t}.jpg", 0, video=f"{v}", frame=t) for v in range(20) for t in range(4)]
    splits, _ = split_of(entries)
    assert len(splits) == 80 and set(splits.values()) == {0, 1, 2}
    assert all(len(one) == 1 for one in sides(splits, lambda entry: entry.video).values())


def test_one_long_video_is_cut_by_time_without_the_tracks_that_cross_a_cut():
    tracks = {f"from {start}": range(start, start + 10) for start in range(0, 95, 5)}
    entries = [
        boxed(f"{frame}.jpg", frames[0], video="v", track=track, frame=frame)
        for track, frames in tracks.items()
        for frame in frames
    ]
    splits, origin = split_of(entries)
    by_track = sides(splits, lambda entry: entry.track)
    assert set(tracks) - set(by_track) == {"from 65", "from 75"} and "by time" in origin
    assert all(side == (entry.frame >= 70) + (entry.frame >= 80) for entry, side in splits.items())


def test_a_video_whose_tracks_all_cross_a_cut_is_refused():
    entries = [boxed(f"{t}.jpg", 0, video="v", track="1", frame=t) for t in range(20)]
    with pytest.raises(UserError, match="a cut by time leaves none"):
        split_of(entries)


def test_prepare_keeps_each_clip_on_one_side(tmp_path, capsys):
    for name, pixels in zip(named("{kind}/VID_{scene}_{step}.png"), thumbnails(SCENE), strict=True):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / "data" / name), pixels.reshape(8, 8, 3))
    pack = packed(tmp_path / "data").pack
    clips = sides(dict(zip(pack.names, pack.index["split"], strict=True)), lambda name: name[:-6])
    assert len(clips) == SCENES and all(len(one) == 1 for one in clips.values())
    assert "24 families" in capsys.readouterr().out
