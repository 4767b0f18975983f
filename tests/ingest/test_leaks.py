"""Nothing that val or test scores is trained on, and there is something to score."""

import shutil
from collections import Counter

import pytest

from tests.support.curated import curated, write_corrections
from tests.support.made_data import packed, picture, write_columns, write_images
from trainer.core.errors import UserError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def split_folders(root, **sizes):
    names = [f"{split}/{'ab'[n % 2]}/{n}.png" for split in sizes for n in range(sizes[split])]
    write_images(root, names)


def copy(root, source, target, numbers):
    for n in numbers:
        name = f"{'ab'[n % 2]}/{n}.png"
        shutil.copy(root / source / name, root / target / name)


def counts(result):
    return [result.metrics[key] for key in ("train", "val", "test", "leaks_dropped")]


def test_copies_of_held_out_images_leave_train_and_copies_of_test_leave_val(root):
    split_folders(root, train=12, val=6, test=6)
    copy(root, "train", "test", [0, 1])
    copy(root, "train", "val", [2])
    copy(root, "test", "val", [3])
    picture(4, (48, 48)).save(root / "train/a/4.png")
    picture(4, (48, 48)).resize((36, 36)).save(root / "test/a/4.png")
    result = packed(root)
    assert counts(result) == [8, 5, 6, 5] and result.metrics["skipped"] == 5
    gone = ["train/a/0.png", "train/a/2.png", "train/a/4.png", "train/b/1.png", "val/b/3.png"]
    assert sorted(result.found("dropped_leak")) == gone
    kept = packed(root, split={"leaks": "keep"})
    assert counts(kept) == [12, 6, 6, 0] and len(kept.found("split_leak")) == 5


def test_group_mates_of_held_out_images_leave_train(root):
    split = ["train"] * 6 + ["val", "test"]
    write_columns(root, {"label": "ab" * 4, "split": split, "who": [*"ABCDE", "", "a", "b"]})
    result = packed(root, labels="t.csv", split={"group": "who"})
    assert result.found("dropped_leak") == ["0.png", "1.png"]
    kept = packed(root, labels="t.csv", split={"group": "who", "leaks": "keep"})
    assert kept.found("group_leak", "detail")[0] == "'a' is in train (0.png), val (6.png)"


def test_val_is_cut_from_what_remains_of_train(root):
    split_folders(root, train=30, test=10)
    copy(root, "train", "test", range(10))
    assert counts(packed(root)) == [18, 2, 10, 10]


def test_a_val_that_only_repeats_test_is_cut_from_train(root):
    split_folders(root, train=20, val=4, test=4)
    copy(root, "test", "val", range(4))
    assert counts(packed(root)) == [18, 2, 4, 4]


def test_losing_over_half_of_train_stops(root):
    split_folders(root, train=6, val=2, test=4)
    copy(root, "train", "test", range(4))
    with pytest.raises(UserError, match=r"4 of 6 train images.*data\.split\.leaks"):
        packed(root)


def test_copies_that_are_pinned_apart_are_not_trained_on(root):
    write_images(root, [f"{kind}/{n}.png" for kind in "ab" for n in range(5)])
    shutil.copy(root / "a/0.png", root / "a/1.png")
    pins = "image,split\na/0.png,train\na/1.png,test\n"
    write_corrections(root).with_name("split.csv").write_text(pins)
    result = curated(root)
    assert result.found("dropped_leak") == ["a/0.png"] and result.splits["a/1.png"] == "test"


def test_unlabelled_photos_of_a_held_out_group_stay_out_of_train(root):
    write_images(root, [f"{top}/p{n}.png" for n in range(10) for top in ("ab"[n % 2], "spare")])
    result = packed(root, unlabelled="spare", split={"group": r"/p\d/"})
    assert set(
        Counter(name[-6:] for name, s in result.splits.items() if s == "train").values()
    ) == {2}
    assert counts(result) == [12, 2, 2, 4]


def test_a_run_with_nothing_to_score_stops_unless_that_was_asked_for(root):
    write_columns(root, {"label": "ab" * 5, "who": "x" * 10})
    with pytest.raises(UserError, match=r"(?s)nothing to score.*data\.split\.val"):
        packed(root, must_score=True, labels="t.csv", split={"group": "who"})
    asked = packed(root, must_score=True, labels="t.csv", split={"val": 0, "test": 0})
    assert counts(asked) == [10, 0, 0, 0]
    write_columns(root, {"label": ["a", "b", ""], "split": ["train", "train", "val"]})
    with pytest.raises(UserError, match="nothing to score"):
        packed(root, must_score=True, labels="t.csv")
