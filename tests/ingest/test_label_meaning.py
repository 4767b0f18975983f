import json
import sys

import pytest

from tests.support.made_data import packed, packed_columns, write_images
from trainer.core import limits
from trainer.core.errors import UserError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def test_a_column_of_only_one_and_minus_one_needs_the_param(root):
    columns = {"bald": [1, -1, "", 1], "hat": [1, 0, 1, 0]}
    with pytest.raises(UserError, match=r"column 'bald', so .* data\.minus_one"):
        packed_columns(root, columns)
    assert packed_columns(root, columns, minus_one="absent").column("bald") == [1, 0, None, 1]
    assert packed_columns(root, columns, minus_one="unknown").column("bald") == [1, None, None, 1]


def test_minus_one_may_be_a_value_of_a_column_named_in_another_case(root):
    result = packed_columns(root, {"Side": [1, -1]}, unknown=[], kinds={"side": "values"})
    assert result.column("Side") == ["1", "-1"]


def test_classes_one_and_minus_one_are_ambiguous_too(root):
    with pytest.raises(UserError, match=r"data\.minus_one"):
        packed_columns(root, {"label": [1, -1]})
    assert packed_columns(root, {"label": [1, -1]}, minus_one="absent").column("label") == [
        "1",
        "-1",
    ]


@pytest.mark.parametrize(
    ("cells", "kinds"),
    [
        (["hat;bag", "Bag ", "", "NA", "hat"], {}),
        (["hat, bag", "bag", "", "NA", "hat"], {}),
        (["hat|bag", "bag", "", "-1", "hat"], {}),
        (["['hat', 'bag']", '["bag"]', "[]", "", "['hat']"], {}),
        (["hat bag", "bag", "", "NA", "hat"], {"worn": "tags"}),
    ],
)
def test_tags_become_binary_attributes(root, cells, kinds):
    result = packed_columns(root, {"worn": [*cells, "bag"]}, kinds=kinds)
    assert result.column("hat") == [1, 0, 0, None, 1, 0]
    assert result.column("bag") == [1, 1, 0, None, 0, 1]


def test_a_json_list_holds_tags_whatever_is_in_them(root):
    write_images(root, ["0.png", "1.png", "2.png"])
    rows = [{"image": n, "worn": worn} for n, worn in enumerate([["a, b", "c"], [], None])]
    (root / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = packed(root, labels="t.jsonl", label=None, attributes=["worn"])
    assert result.column("a, b") == result.column("c") == [1, 0, None]


def test_named_values_stay_whole(root):
    columns = {"sex": ["F", "M", "F"], "size": [0, 1, 2], "cut": ["Shirts, casual", "Tie", "Tie"]}
    result = packed_columns(root, columns)
    assert [a.values for a in result.pack.space.attributes] == [
        ("F", "M"),
        ("0", "1", "2"),
        ("Shirts, casual", "Tie"),
    ]


def test_a_slip_in_a_yes_no_column_is_a_bad_row_and_no_new_value(root):
    cells = ["yes", "no"] * 4 + ["yse"]
    result = packed_columns(root, {"hat": cells}, bad_rows="skip")
    assert (result.column("hat"), result.found("bad_label")) == ([1, 0] * 4, ["8.png"])
    assert packed_columns(root, {"hat": cells}, kinds={"hat": "values"}).column("hat") == cells


def test_letter_case_is_merged_aloud_unless_asked_not_to(root):
    columns = {"label": ["a", "A", "a", "b"]}
    result = packed_columns(root, columns)
    assert result.column("label") == ["a", "a", "a", "b"]
    assert "'A' is read as 'a'" in result.found("merged_spelling", "detail")[0]
    assert packed_columns(root, columns, match_case=True).column("label") == columns["label"]


def test_numbered_classes_are_in_numeric_order(root):
    result = packed_columns(root, {"label": ["10", "2.0", "2", "007"]})
    assert result.pack.space.classes == ("2", "007", "10")


def test_too_many_classes_are_refused_before_any_image_is_read(root, monkeypatch, capsys):
    monkeypatch.setattr(limits, "CLASSES", 3)
    with pytest.raises(UserError, match="has 4 classes, and the limit is 3"):
        packed_columns(root, {"label": list("abcd")})
    assert "Packing" not in capsys.readouterr().out


READER = """
import itertools
calls = itertools.count()

def by_prefix(folder, separator):
    for file in sorted(folder.glob("*.png")):
        yield {"image": file, "label": file.name.split(separator)[0], "big": "big" in file.name}

def restless(folder):
    files = sorted(folder.glob("*.png"), reverse=next(calls) % 2 == 1)
    return [{"image": file.read_bytes(), "label": file.name[:3]} for file in files]
"""


@pytest.fixture
def reader(root, monkeypatch):
    write_images(root, ["cat-1.png", "dog-big.png"])
    (root.parent / "my_reader.py").write_text(READER)
    monkeypatch.syspath_prepend(root.parent)
    yield
    sys.modules.pop("my_reader", None)


def test_a_users_reader_gives_rows_like_a_tables(root, reader):
    part = {"type": "my_reader:by_prefix", "args": {"separator": "-"}}
    assert packed(root, reader=part, attributes=["big"]).labels == {
        "cat-1.png": {"label": "cat", "big": 0},
        "dog-big.png": {"label": "dog", "big": 1},
    }
    with pytest.raises(UserError, match=r"data\.reader\.args.*separator"):
        packed(root, reader={"type": "my_reader:by_prefix"})


def test_a_reader_that_changes_its_order_cannot_mislabel_images(root, reader):
    with pytest.raises(UserError, match="same order each time"):
        packed(root, reader={"type": "my_reader:restless"})
