import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.curated import curated, write_corrections
from tests.support.made_data import as_csv, write_images
from trainer.core.errors import UserError
from trainer.ingest.page_labels import read_decisions

HEADER = ["id", "kind", "hat", "colour", "tags"]
ROWS = [
    ["0", "cat", "1", "red", "wet;old"],
    ["1", "dog", "0", "blue", "wet"],
    ["2", "kitten", "", "red", "old"],
    ["3", "dog", "1", "", "old"],
    ["4", "kitten", "0", "blue", "wet"],
    ["5", "007", "0", "blue", "wet"],
]
PARAMS = {"labels": "t.csv", "image": "id", "label": "kind", "attributes": "all"}


def make(root, rows=ROWS):
    write_images(root, [f"images/{row[0]}.png" for row in rows])
    (root / "t.csv").write_text(as_csv([HEADER, *rows]))
    return root


@pytest.fixture
def root(tmp_path):
    return make(tmp_path / "data")


def corrected(root, *lines, **params):
    write_corrections(root, *lines)
    return curated(root, **PARAMS | params)


def test_lines_relabel_merge_and_leave_out_and_the_users_file_stays(root):
    before = (root / "t.csv").read_bytes()
    result = corrected(
        root,
        ",kind,kitten,cat",
        "images/1.png,kind,dog,wolf",
        "images/2.png,hat,,yes",
        "images/0.png,colour,red,",
        "images/0.png,wet,1,0",
        "images/5.png,,,",
    )
    assert result.column("label") == ["cat", "wolf", "cat", "dog", "cat"]
    assert result.pack.space.classes == ("cat", "dog", "wolf")
    assert result.column("hat") == [1, 0, 1, 1, 0]
    assert result.column("colour") == [None, "blue", "red", None, "blue"]
    assert result.column("wet") == [0, 1, 0, 0, 1]
    assert result.found("left_out") == ["images/5.png"]
    assert (result.metrics["corrections"], result.metrics["skipped"]) == (6, 1)
    assert (root / "t.csv").read_bytes() == before


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 5), st.sampled_from(["ant", "dog", "zebu", "", "*"]))))
def test_corrections_give_the_pack_that_editing_the_label_file_would(tmp_path_factory, edits):
    rows, lines = [list(row) for row in ROWS], []
    for number, new in edits:
        old = rows[number][1]
        lines.append(["", "kind", old, "eel"] if new == "*" else [str(number), "kind", old, new])
        for row in [r for r in rows if r[1] == old] if new == "*" else [rows[number]]:
            row[1] = lines[-1][3]
    ours = corrected(make(tmp_path_factory.mktemp("a") / "data"), *lines)
    edited = curated(make(tmp_path_factory.mktemp("b") / "data", rows), **PARAMS)
    assert ours.pack.digest == edited.pack.digest and not ours.found("stale_correction")


@pytest.mark.parametrize(
    ("line", "detail"),
    [
        ("1,kind,cat,kitten", "its kind is 'dog', not 'cat'"),
        ("1,kind,cat,dog", "its kind is 'dog' already"),
        ("1,kind,,cat", "its kind is 'dog', not unknown"),
        ("2,hat,0,1", "its hat is unknown, not '0'"),
        ("9,kind,dog,cat", "no such file"),
        ("9,,,", "no such file"),
        ("1,sleeves,long,short", "there is no label column 'sleeves'"),
        (",kind,puppy,dog", "no image's kind is 'puppy'"),
    ],
)
def test_a_line_that_no_longer_fits_is_a_finding_and_changes_nothing(root, line, detail):
    digest = curated(root, **PARAMS).pack.digest
    result = corrected(root, line)
    (finding,) = (row for row in result.audit if row["finding"] == "stale_correction")
    assert detail in finding["detail"] and finding["place"].endswith("corrections.csv line 2")
    assert result.pack.digest == digest and "corrections" not in result.metrics


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,,dog,cat", "line 2: its column is blank"),
        (",,dog,", "line 2: its column is blank"),
        ("1,hat,0,maybe", "line 2: 'hat' is a yes/no column"),
        ("1,color,blue,red", "line 2: .*Did you mean 'colour'"),
        ("1,kind,dog", "line 2 has 3 cells under 4"),
    ],
)
def test_a_line_that_makes_no_sense_stops_with_its_place(root, line, message):
    with pytest.raises(UserError, match=message):
        corrected(root, line)


def test_after_a_merge_either_name_fits_and_a_class_can_be_respelt(root):
    result = corrected(
        root, ",kind,kitten,cat", "2,kind,kitten,dog", "4,kind,cat,dog", ",kind,dog,Dog"
    )
    assert result.column("label") == ["cat", "Dog", "Dog", "Dog", "Dog", "007"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_come_from_a_spreadsheet(root, encoding):
    text = (
        "Our fixes;;;;\r\nNew;Image;Column;Old;why\r\n;;;;\r\n"
        "7;images\\1.png;Kind; DOG ;seen\r\nTRUE;4.0;hat;FALSE;\r\n'=猫;5;label;7;\r\n"
    )
    write_corrections(root).write_bytes(text.encode(encoding))
    result = curated(root, **PARAMS)
    assert result.column("label") == ["cat", "007", "kitten", "dog", "kitten", "=猫"]
    assert result.column("hat")[4] == 1


def test_class_folders_have_the_column_label_and_a_broken_photo_can_be_left_out(tmp_path):
    root = tmp_path / "data"
    write_images(root, ["a/1.png", "a/2.png", "b/1.png"])
    (root / "b/2.png").write_bytes(b"broken")
    write_corrections(root, "a/2.png,label,a,b", "b/2.png,,,")
    assert curated(root).column("label") == ["a", "b", "b"]
    write_corrections(root, "1.png,label,a,b")
    with pytest.raises(UserError, match=r"line 2: it could be a/1\.png, b/1\.png"):
        curated(root)


def test_a_correction_waits_while_its_column_is_not_learnt(root):
    result = corrected(root, "1,colour,blue,red", attributes=["hat", "tags"])
    assert result.found("stale_correction") == ["1"]


@pytest.mark.parametrize("name", ["corrections.xlsx", "decisions (1).csv", "Split.tsv"])
def test_decisions_saved_under_a_name_that_is_not_read_stop(root, name):
    write_corrections(root).with_name(name).write_text("image,column,old,new")
    with pytest.raises(UserError, match=r"is not read.*corrections\.csv"):
        curated(root, **PARAMS)


def test_narrow_labels_widen_for_the_classes_that_corrections_add(tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.core.labels._MANY_OUTPUTS", 0)
    root = make(tmp_path / "data", [[str(n), f"k{n % 2}", "1", "red", "wet"] for n in range(140)])
    assert corrected(root).pack.labels.dtype == "int8"
    result = corrected(root, *(f"images/{n}.png,kind,k{n % 2},new{n}" for n in range(140)))
    assert result.pack.labels.dtype == "int16"
    assert sorted(result.column("label")) == sorted(f"new{n}" for n in range(140))


def test_a_labellers_file_keeps_its_meaning_under_a_retyped_header(tmp_path):
    (file := tmp_path / "a.csv").write_text("Image,Column,Value,Split,SKIPPED\n0.png,kind,,val,1")
    [decision] = read_decisions(file)
    assert (decision.cells["split"], decision.cells["skipped"]) == ("val", "1")
