import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.curated import curated, write_corrections
from tests.support.made_data import as_csv, write_images
from trainer.core.errors import UserError
from trainer.core.labels import LabelSpace
from trainer.ingest.audit import Audit
from trainer.ingest.config import SplitParams
from trainer.ingest.curation import pinned_splits, read_pins, write_pins
from trainer.ingest.dataset import Dataset
from trainer.ingest.duplicates import Copies, firsts
from trainer.ingest.listing import Entry
from trainer.ingest.split import choose_splits

# An image's class, the picture that it shows, its group, and its pin.
IMAGE = st.tuples(
    st.integers(-1, 2),
    st.integers(0, 40),
    st.sampled_from(["", "", "", *"abcdefgh"]),
    st.sampled_from([-1, -1, -1, -1, 0, 1, 2]),
)


def units(images):
    """Sets of images tied by a picture or a group, found by plain search."""
    found = []
    for n, (_, picture, group, _) in enumerate(images):
        tied = [
            unit
            for unit in found
            if any(images[m][1] == picture or (group and images[m][2] == group) for m in unit)
        ]
        found = [unit for unit in found if unit not in tied] + [{n}.union(*tied)]
    return found


@settings(max_examples=100)
@given(st.lists(IMAGE, min_size=1, max_size=40), st.integers(0, 9))
@example([(0, 0, "", 0), (0, 0, "", 1), (0, 0, "a", -1), (0, 1, "a", 2)], 0)
@example([(0, 0, "a", -1), (0, 0, "b", -1), (0, 1, "a", 0), (0, 2, "b", 2)], 0)
def test_pinned_images_never_move_and_only_pins_make_a_unit_straddle(images, seed):
    images = [(0, 99, "", 0), *images]
    labels, pictures, groups, pins = map(np.array, zip(*images, strict=True))
    entries = [Entry(f"{n}.jpg", "", None, group=str(group)) for n, group in enumerate(groups)]
    copies, every = Copies(firsts(pictures), firsts(pictures)), np.arange(len(pins))
    data = Dataset(every, entries, LabelSpace(), labels[:, None], copies, pins, 0 * every, Audit())
    splits = choose_splits(data, SplitParams(seed=seed, leaks="keep"), "")[0].splits
    assert (splits == pins)[pins >= 0].all()
    for unit in units(images):
        asked, got = {pins[n] for n in unit} - {-1}, {splits[n] for n in unit}
        assert got == asked if asked else len(got) == 1
    for picture in set(pictures):  # nor does a torn group take copies apart
        same = pictures == picture
        assert len(set(splits[same])) <= max(1, len(set(pins[same]) - {-1}))


def names(start, stop):
    return [f"{kind}/{kind}{n}.png" for n in range(start, stop) for kind in "ab"]


def pin(result):
    return write_pins(result.pack, result.pack.folder.parent / "curation/split.csv")


@pytest.fixture
def root(tmp_path):
    write_images(tmp_path / "data", names(0, 20))
    return tmp_path / "data"


def test_after_pinning_nothing_moves_and_new_photos_are_shared_out(root):
    first = curated(root)
    assert pin(first)["new"] == 40
    before = first.splits
    assert curated(root).pack.digest == first.pack.digest
    tested, moved = [name for name in before if before[name] == "test"][:2]
    write_images(root, names(20, 40), first_seed=100)
    shutil.copy(root / tested, root / "a/0-copy.png")
    (root / moved).rename(root / "b" / moved[2:])
    before[f"b/{moved[2:]}"] = before.pop(moved)
    write_corrections(root, *(f"a/a{n}.png,label,a,b" for n in range(8)))
    after = curated(root, split={"seed": 5})
    assert {name: after.splits[name] for name in before} == before
    assert after.splits["a/0-copy.png"] == "test"
    assert abs(after.metrics["test"] - 16) <= 1 and abs(after.metrics["val"] - 8) <= 1
    assert (pin(after)["new"], pin(after)["new"]) == (42, 0)  # with the one that moved


def test_dropping_copies_keeps_the_pinned_one(root):
    first = curated(root)
    pin(first)
    before = first.splits
    for number, name in enumerate(before):
        shutil.copy(root / name, root / name[0] / f"0-{number}.png")
    assert curated(root, duplicates="drop").splits == before


def test_pinning_again_keeps_edits_notes_and_the_pins_of_absent_images(root):
    result, file = curated(root), root.parent / "curation/split.csv"
    trained = next(name for name, split in result.splits.items() if split == "train")
    file.parent.mkdir()
    file.write_text(f"Image;Split;why\n{trained};Testing;hard\ngone.png;val;\n")
    done = pin(result)
    assert (done["new"], done["kept"], done["disputed"]) == (39, 1, 1)
    assert {f"{trained},Testing,hard", "gone.png,val,"} < set(file.read_text().splitlines())
    assert curated(root).splits[trained] == "test"


@pytest.mark.parametrize(("given", "expected"), [("val", "train"), ("test", "val")])
def test_the_datas_own_split_wins_and_pins_hold_a_val_that_is_cut(root, capsys, given, expected):
    rows = [[name, name[0], given if n < 10 else "train"] for n, name in enumerate(names(0, 20))]
    (root / "t.csv").write_text(as_csv([["image", "label", "split"], *rows]))
    pins = [["image", "split"], [rows[0][0], "train"], [rows[20][0], "val"], [rows[21][0], "test"]]
    write_corrections(root).with_name("split.csv").write_text(as_csv(pins))
    splits = curated(root, labels="t.csv").splits
    assert (splits[rows[0][0]], splits[rows[20][0]]) == (given, expected)
    assert splits[rows[21][0]] != "test"
    assert "own split overrules" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,split\na/a1.png,holdout\n", "line 2: the split is 'holdout'"),
        ("image,split\na/a1.png,val\na/a1.png,test\n", "line 3 pins a/a1.png to test, and .* 2"),
        ("file,split\na/a1.png,val\n", "no column 'image'"),
        (as_csv([["image", "split"], *([name, "test"] for name in names(0, 20))]), "no image for"),
    ],
)
def test_pins_that_cannot_hold_stop_with_their_place(root, text, message):
    write_corrections(root).with_name("split.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        curated(root)


def test_unlabelled_photos_join_train_move_nothing_and_bring_no_held_out_copy(root):
    before = curated(root).splits
    write_images(root, [f"spare/{n}.png" for n in range(20)], first_seed=100)
    for split in ("train", "val", "test"):
        name = next(name for name in before if before[name] == split)
        shutil.copy(root / name, root / f"spare/{split}.png")
    result = curated(root, unlabelled="spare")
    joined = [f"spare/{name}.png" for name in (*range(20), "train")]
    assert result.splits == before | dict.fromkeys(joined, "train")
    assert sorted(result.found("dropped_leak")) == ["spare/test.png", "spare/val.png"]
    assert pin(result)["new"] == 40


@settings(max_examples=60)
@given(st.lists(st.text("a1 ,;\t\"'=\r\n\x1a\x85\u2028é", max_size=5), min_size=1, max_size=5))
@example(["\r", ",\n", "\r\n", "\n"])
def test_pins_read_back_whatever_the_images_are_called(tmp_path_factory, middles):
    file = tmp_path_factory.mktemp("pins") / "split.csv"
    names = list(dict.fromkeys(f"-{middle}.png" for middle in middles))
    splits = np.arange(len(names)) % 3
    pack = SimpleNamespace(names=names, unlabelled=0, index={"split": splits})
    assert (write_pins(pack, file)["new"], write_pins(pack, file)["new"]) == (len(names), 0)
    assert pinned_splits(read_pins(file), names).tolist() == splits.tolist()
