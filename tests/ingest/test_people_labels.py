"""Labels kept by person, coded 1 and 2, grouped into one attribute, or only declared."""

import numpy as np
import pytest
from scipy.io import savemat

from tests.support.made_data import packed, packed_columns, write_images
from trainer.core.errors import UserError
from trainer.core.labels import UNKNOWN, Attribute, LabelSpace
from trainer.ingest.audit import Audit
from trainer.ingest.config import DataParams
from trainer.ingest.labels.read import read_listing

BY_PERSON = {"key": "person", "label": None, "attributes": "all"}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def read(root, **params):
    return read_listing(DataParams.model_validate({"path": str(root), **params}), Audit())


def test_market1501_reads_as_it_comes(root):
    names = [
        "train/0002_c1s1_01_01.jpg",
        "train/0007_c2s1_01_01.jpg.jpg",
        "test/0001_c3s2_01_01.jpg",
    ]
    names = [f"bounding_box_{name}" for name in (*names, "test/-1_c1s1_01_01.jpg")]
    write_images(root, [*names, "query/0001_c1s1_01_00.jpg"])
    train = {"age": [2, 1], "hat": [2, 1], "purple": [1, 1], "image_index": ["0002", "0007"]}
    test = {"purple": [1], "hat": [2], "age": [4], "image_index": ["0001"]}
    for half in (train, test):
        half["image_index"] = np.array(half["image_index"], object)
    savemat(root / "m.mat", {"market_attribute": {"test": test, "train": train}})
    result = packed(root, labels="m.mat", format="market1501", split={"val": 0.0})
    assert result.labels == {
        names[0]: {"age": "2", "hat": 1, "purple": 0},
        names[1]: {"age": "1", "hat": 0, "purple": 0},
        names[2]: {"age": "4", "hat": 1, "purple": 0},
    }
    assert [result.splits[name] for name in names[:3]] == ["train", "train", "test"]
    assert result.found("unused_image") == [names[3]]
    entries = read(root, labels="m.mat", format="market1501")[0].entries
    assert {(e.group, *e.slices) for e in entries} == {("0002", "1"), ("0007", "2"), ("0001", "3")}


def test_a_key_in_the_file_name_joins_and_keeps_a_person_on_one_side(root):
    write_images(root, [f"{person:03}_{n}.png" for person in range(10) for n in range(3)])
    rows = "".join(f"{person},{person % 2}\n" for person in range(10))
    (root / "p.csv").write_text(f"Person,hat\n{rows}")
    result = packed(root, labels="p.csv", pattern="{person}_{}", **BY_PERSON)
    assert all(row == {"hat": int(name[:3]) % 2} for name, row in result.labels.items())
    sides = {(name[:3], split) for name, split in result.splits.items()}
    assert (len(sides), len({split for _, split in sides})) == (10, 3)


def test_a_key_that_is_only_the_class_again_is_no_group(root):
    write_images(root, ["a_1.png", "a_2.png", "b_1.png"])
    (root / "s.csv").write_text("code,label\na,cat\nb,dog\n")
    listing, _ = read(root, labels="s.csv", pattern="{code}_{}", key="code")
    assert {entry.group for entry in listing.entries} == {""}


def test_a_key_column_joins_two_tables(root):
    write_images(root, ["1.png", "2.png", "3.png"])
    (root / "i.csv").write_text("image,person,blur\n1,ann,0\n2,bo,1\n3,ann,1\n")
    (root / "p.csv").write_text("hat,person\nyes,Ann\nno,bo\n")
    result = packed(root, labels=["i.csv", "p.csv"], **BY_PERSON)
    assert (result.column("hat"), result.column("blur")) == ([1, 0, 1], [0, 1, 1])


@pytest.mark.parametrize(
    ("people", "message"),
    [
        ("person,hat\nann,1\n", "p.csv has no row for the person 'bo'"),
        ("person,hat\nann,1\nbo,0\nann,0\n", "line 4: the person 'ann' has an earlier row"),
        ("who,hat\nann,1\n", "data.key: .* no column 'person'"),
    ],
)
def test_a_join_that_does_not_fit_stops(root, people, message):
    write_images(root, ["1.png", "2.png"])
    (root / "i.csv").write_text("image,person\n1,ann\n2,bo\n")
    (root / "p.csv").write_text(people)
    with pytest.raises(UserError, match=message):
        packed(root, labels=["i.csv", "p.csv"], **BY_PERSON)


def test_one_and_two_are_no_and_yes_also_where_only_one_of_them_stands(root, capsys):
    columns = {"hat": [1, 2, "2.0", ""], "bag": [1] * 4, "coat": [2] * 4, "age": [1, 2, 3, 1]}
    result = packed_columns(root, columns)
    assert [result.column(name) for name in columns] == [
        [0, 1, 1, None],
        [0] * 4,
        [1] * 4,
        ["1", "2", "3", "1"],
    ]
    assert "1 is read as no and 2 as yes in hat, bag, coat" in capsys.readouterr().out
    for kind, meant in {"yes_is_1": [1, 0, 0, None], "values": ["1", "2", "2", None]}.items():
        assert packed_columns(root, columns, kinds={"hat": kind}).column("hat") == meant


def test_all_ones_is_in_doubt_between_both_codings(root):
    columns = {"hat": [1, 2], "bag": [0, 1], "coat": [1, 1]}
    with pytest.raises(UserError, match=r"Only 1 stands in 'coat'"):
        packed_columns(root, columns)
    for kind, meant in {"yes_is_1": [1, 1], "yes_is_2": [0, 0]}.items():
        assert packed_columns(root, columns, kinds={"coat": kind}).column("coat") == meant


def test_exclusive_columns_become_one_attribute(root):
    columns = {"red": [1, 0, 0, 0, "", 1], "hat": [0, 1] * 3, "blue": [0, 1, 0, "", 1, 1]}
    one_of = {"one_of": {"top": ["red", "blue"]}, "attributes": ["hat"]}
    result = packed_columns(root, columns, bad_rows="skip", **one_of)
    assert result.column("top") == ["red", "blue", "none", None, "blue"]
    assert [a.name for a in result.pack.space.attributes] == ["hat", "top"]
    assert result.found("bad_label") == ["5.png"]
    with pytest.raises(UserError, match=r"one_of\.top: 'bleu' is no yes/no column"):
        packed_columns(root, columns, one_of={"top": ["red", "bleu"]})


@pytest.mark.parametrize("unlabelled", [None, "."])
def test_labels_can_be_declared_before_any_photo_has_them(root, unlabelled):
    write_images(root, ["1.png", "2024/2.png", "2025/3.png"])
    declared = {"values": {"hat": [], "top": ["red", "blue"]}, "unlabelled": unlabelled}
    attributes = (Attribute("hat"), Attribute("top", ("blue", "red")))
    for classes, more in {("cat", "dog"): {"classes": ["dog", "cat"]}, (): {"label": None}}.items():
        listing, labelling = read(root, **declared, **more)
        assert labelling.space == LabelSpace(classes, attributes)
        assert [entry.unlabelled for entry in listing.entries] == [True] * 3
        assert labelling.labels.tolist() == [[UNKNOWN] * 3] * 3


def test_a_folder_named_as_a_declared_class_labels_its_photos(root):
    write_images(root, ["2024/Cat/1.png", "2024/2.png"])
    _, labelling = read(root, classes=["cat", "dog"])
    assert (labelling.space.classes, labelling.labels.tolist()) == (("cat", "dog"), [[0], [-1]])
