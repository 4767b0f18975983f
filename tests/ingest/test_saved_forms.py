"""A label file as people really save it gives the same result as the clean one."""

import datetime
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat

from tests.support.made_data import as_csv, encoded, packed, picture, write_images
from trainer.core import limits
from trainer.core.errors import UserError
from trainer.ingest.tables import cells
from trainer.ingest.tables.read import read_table

HEADER = ["image", "label", "hat", "colour", "split"]
ROWS = [
    ["images/001.png", "cat", 1, "Red", "train"],
    ["images/002.png", "dog", 0, "Navy Blue", "train"],
    ["images/my photo.png", "cat", None, "Red", "train"],
    ["images/004.png", "dog", 1, None, "val"],
    ["images/005.png", "cat", 0, "Red", "test"],
]
NAMES = [row[0] for row in ROWS]
CLEAN = as_csv([HEADER, *ROWS])


@pytest.fixture
def root(tmp_path):
    write_images(tmp_path / "data", NAMES)
    return tmp_path / "data"


def changed(column, change):
    return [[change(c) if HEADER[n] == column else c for n, c in enumerate(r)] for r in ROWS]


def with_column(column, change):
    return as_csv([HEADER, *changed(column, change)])


def workbook(sheets, edit=lambda book: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(file)
    return file.getvalue()


def records(rows=ROWS):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def parquet(rows, features=None):
    table, file = pa.Table.from_pylist(rows), io.BytesIO()
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(table.replace_schema_metadata(metadata), file)
    return file.getvalue()


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def mat(**changes):
    content = {"attributes": np.array([["Female"], ["Hat"]], object)}
    for split, rows in {"train": [0, 1, 2], "val": [3], "test": [4]}.items():
        content[f"{split}_images_name"] = np.array([[NAMES[n][7:]] for n in rows], object)
        content[f"{split}_label"] = np.array([[n % 2, n > 1] for n in rows], np.uint8)
    file = io.BytesIO()
    savemat(file, content | changes)
    return file.getvalue()


SPLITS = ("train", "val", "test")
FORMS = {
    "clean": CLEAN,
    "semicolons": as_csv([HEADER, *ROWS], delimiter=";"),
    "tabs": as_csv([HEADER, *ROWS], delimiter="\t"),
    "bars": as_csv([HEADER, *ROWS], delimiter="|"),
    "spaces": as_csv(
        [HEADER, *changed("hat", lambda cell: "NA" if cell is None else cell)],
        delimiter=" ",
        quoting=1,
    ),
    "sep line": "sep=;\n" + as_csv([HEADER, *ROWS], delimiter=";"),
    "all quoted": as_csv([HEADER, *ROWS], quoting=1),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Labels, spring\nExported today\n\n" + CLEAN,
    "padded title": "Labels,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("Navy Blue", "Navy\u00a0 Blue"),
    "trailing separators": CLEAN.replace("train\n", "train,\n").replace("test\n", "test,\n"),
    "full-width letters": CLEAN.replace("label", "\uff4cabel").replace("train", "\uff54rain"),
    "header case": CLEAN.replace("image,label,hat", "Image,LABEL,Hat"),
    "value case": CLEAN.replace("cat,1,Red", "CAT,1,red"),
    "column order": as_csv([row[::-1] for row in [HEADER, *ROWS]]),
    "index column": as_csv([[n or "", *row] for n, row in enumerate([HEADER, *ROWS])]),
    "joined files": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "note with breaks": as_csv([[*row, 'a "b",\nc'] for row in [HEADER, *ROWS]]),
    "1.0": with_column("hat", {1: "1.0", 0: "0.0"}.get),
    "1,0": with_column("hat", {1: "1,0", 0: "0,0"}.get),
    "exponents": with_column("hat", {1: "1.000e+00", 0: "0.000e+00", None: "-1.000e+00"}.get),
    "full width": with_column("hat", {1: "１", 0: "０"}.get),
    "yes and no": with_column("hat", {1: "Yes", 0: "no", None: "NA"}.get),
    "true and false": with_column("hat", {1: "TRUE", 0: "False", None: "-1"}.get),
    "split spellings": with_column(
        "split", {"train": "Training", "val": "valid", "test": "TEST"}.get
    ),
    "backslashes": with_column("image", lambda path: ".\\" + path.replace("/", "\\")),
    "old place": with_column("image", lambda path: "D:\\work\\" + path.replace("/", "\\")),
    "from above": with_column("image", lambda path: f"data/{path}"),
    "path case": with_column("image", str.upper),
    "bare names": with_column("image", lambda path: path[7:]),
    "ids": with_column("image", lambda path: path[7:-4]),
    "ids without zeros": with_column("image", lambda path: path[7:-4].lstrip("0")),
    "xlsx": workbook({"a": [HEADER, *ROWS]}),
    "xlsx with notes": workbook({"notes": [["Read me"]], "a": [["Title"], [], HEADER, *ROWS]}),
    "xlsx from C3": workbook({"a": [[], [], *([None, None, *row] for row in [HEADER, *ROWS])]}),
    "xlsx a sheet a split": workbook(
        {split: [r[:4] for r in [HEADER, *ROWS] if r[4] in (split, "split")] for split in SPLITS}
    ),
    "json lines": json_lines(records()),
    "json lines without unknown keys": json_lines(
        {k: v for k, v in reversed(row.items()) if v is not None} for row in records()
    ),
    "hugging face metadata": json_lines(records()).replace('"image"', '"file_name"'),
    "parquet": parquet(records()),
    "parquet with bytes and class names": parquet(
        [
            {**row, "image": {"bytes": encoded(picture(n)), "path": row["image"]}}
            for n, row in enumerate(records(changed("label", {"dog": 0, "cat": 1}.get)))
        ],
        {"label": {"_type": "ClassLabel", "names": ["dog", "cat"]}},
    ),
}


def saved(root, content, name="labels", **params):
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return packed(root, **{"labels": name, **params})


def assert_clean(result):
    assert result.labels == {r[0]: {"label": r[1], "hat": r[2], "colour": r[3]} for r in ROWS}
    assert result.splits == {row[0]: row[4] for row in ROWS}
    for row in range(len(ROWS)):
        assert np.array_equal(result.pack.image(row), picture(row))


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_result(root, form):
    assert_clean(saved(root, FORMS[form], attributes=["hat", "colour"]))


@pytest.mark.parametrize(
    ("word", "encoding"), [("红色", "gbk"), ("Café", "cp1252"), ("кошка", "cp1251")]
)
def test_another_encoding_is_asked_for_and_not_guessed(root, word, encoding):
    write_images(root, [f"{word}/a.png"], 9)
    text = f"image,label\n001,dog\n{word}/a.png,{word}\n"
    with pytest.raises(UserError, match=r"labels line 3 .*data\.encoding"):
        saved(root, text.encode(encoding))
    for content in (text.encode(encoding), text.encode("utf-8-sig"), text.encode("utf-16")):
        assert saved(root, content, encoding=encoding).labels[f"{word}/a.png"] == {"label": word}


def test_tables_of_each_split_are_matched_by_name(root):
    for split, step in zip(SPLITS, (1, -1, 1), strict=True):
        rows = [row[:4][::step] for row in [HEADER, *ROWS] if row[4] in (split, "split")]
        (root / f"{split}.csv").write_text(as_csv(rows))
    assert_clean(packed(root, labels={s: f"{s}.csv" for s in SPLITS}, attributes="all"))
    (root / "val.csv").write_text("image,label,hat\n004,dog,1\n")
    with pytest.raises(UserError, match="only one has colour"):
        packed(root, labels={s: f"{s}.csv" for s in SPLITS}, attributes="all")


def test_shards_take_their_split_from_their_names(root):
    for n, row in enumerate(records()):
        name = row.pop("split").replace("val", "validation")
        (root / f"{name}-0000{n}-of-00005.parquet").write_bytes(parquet([row]))
    result = packed(root, labels="*.parquet", attributes=["hat", "colour"])
    assert result.splits == {row[0]: row[4] for row in ROWS}


def test_a_merged_cell_labels_each_of_its_rows(root):
    rows = [["image", "label"], ["001", "cat"], ["002"], ["004", "dog"], ["005"]]
    book = workbook({"a": rows}, lambda book: book["a"].merge_cells("B2:B3"))
    assert saved(root, book).column("label") == ["cat", "cat", "dog", None]


def test_a_workbooks_errors_dates_and_places_are_kept(tmp_path):
    rows = [["image", "hat", "day"], [1, "#N/A", datetime.date(2024, 5, 1)], [], [2, None, "#REF!"]]
    rows = [[], *([None] * 26 + row for row in rows)]
    book = workbook(
        {"a": rows, "b": [["=1+1"]]}, lambda b: setattr(b["b"], "sheet_state", "hidden")
    )
    (tmp_path / "t").write_bytes(book)
    read = {r.line: list(map(cells.text, r.cells[26:])) for r in read_table(tmp_path / "t").rows()}
    assert read == {3: ["1", "#N/A", "2024-05-01 00:00:00"], 5: ["2", "", "#REF!"]}


def test_a_workbook_that_inflates_past_the_limit_is_refused(root, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 500)
    with pytest.raises(UserError, match="inflates to over 500 bytes"):
        saved(root, FORMS["xlsx"])


@pytest.mark.parametrize("gap", [" ", "\t"])
def test_a_paddleclas_class_list_takes_names_by_number(root, gap):
    text = "image label\n" + "".join(f"{name}{gap}{n % 3}\r\n" for n, name in enumerate(NAMES))
    (root / "names.txt").write_text("2 crane\n0 big cat\n1 crane\n")
    assert saved(root, text).column("label") == ["0", "1", "2", "0", "1"]
    named = saved(root, text, names="names.txt").column("label")
    assert named == ["big cat", "crane (1)", "crane (2)", "big cat", "crane (1)"]


def test_names_that_count_from_another_number_are_refused(root):
    (root / "names.txt").write_text("cat\ndog\n")
    with pytest.raises(UserError, match="names count from 0, and the classes from 1"):
        saved(root, "001.png 1\n002.png 2\n", names="names.txt", bad_rows="skip")


def test_in_a_paddleclas_attribute_list_minus_one_is_unknown(root):
    text = "images/my photo.png\t0,1\n001.png\t1,-1\n002.png\t1,1,0\n004.png\t7,1\n"
    (root / "names.txt").write_text("hat\nlong coat\n")
    result = saved(root, text, names="names.txt", bad_rows="skip")
    assert list(result.labels.values()) == [
        {"hat": 0, "long coat": 1},
        {"hat": 1, "long coat": None},
    ]
    assert result.found("ragged_row", "place") == ["labels line 3"]
    assert result.found("bad_label", "place") == ["labels line 4"]


@pytest.mark.parametrize("count", ["202599\n", ""])
def test_in_celebas_list_minus_one_is_absent(root, count):
    text = (
        f"{count}Bald Big_Nose \n001.png -1  1\nmy photo.png  1 -1\n002.png  1  1 -1\n004.png 1 1"
    )
    (root / "list_eval_partition.txt").write_text("001.jpg 0\nmy photo.jpg 1\n004.jpg 2\n")
    result = saved(root, text, bad_rows="skip")
    assert (result.column("Bald"), result.column("Big_Nose")) == ([0, 1, 1], [1, 0, 1])
    assert list(result.splits.values()) == ["train", "val", "test"]
    assert len(result.found("ragged_row")) == 1


def test_pa100k_gives_its_names_labels_and_splits(root):
    result = saved(root, mat())
    assert (result.column("Female"), result.column("Hat")) == ([0, 1, 0, 1, 0], [0, 0, 1, 1, 1])
    assert result.splits == {row[0]: row[4] for row in ROWS}


REFUSED = {
    "line 2: a quotation mark": 'image,label,note\n001,cat,"big\n002,dog,x\n004,dog,y\n',
    "line 3: a quotation mark": 'image,label,note\n005,a,b\n001,cat,"big\n002,dog,12"\n',
    "columns 2 and 3 are both named": "image,label,label\n001,cat,dog\n",
    "no column 'label'. Did you mean 'labels'": "image,labels\n001,cat\n",
    "no rows below the header": "image,label\n",
    "is empty": "",
    "line 3 is not utf-8 text": "image,label\n001,é\n".encode() + b"002,\xe9\n",
    "line 2: a cell is longer than the limit": "image,label\n001," + "x" * 200_000,
    "old .xls": b"\xd0\xcf\x11\xe0 and so on",
    "no xlsx workbook": FORMS["xlsx"][:900],
    "no Parquet file": FORMS["parquet"][:900],
    "sheets a, b all hold labels": workbook({"a": [HEADER, *ROWS], "b": [HEADER, *ROWS]}),
    "too large": workbook({"a": [HEADER, *ROWS]}, lambda book: book["a"].cell(10**6, 16000, "x")),
    "formula in a!B2": workbook({"a": [["image", "label"], ["001", "=1+1"]]}),
    r"val_label has the shape \(2, 2\)": mat(val_label=np.ones((2, 2))),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_ambiguous_or_damaged_file_is_refused_with_its_cause(root, cause):
    with pytest.raises(UserError, match=cause):
        saved(root, REFUSED[cause], bad_rows="skip")


def test_rows_carry_the_line_that_an_editor_shows(tmp_path):
    (tmp_path / "t.csv").write_text('Title\n\nimage,a,b\nx,"1\n2",3\n\ny,1,2,3\nz,1,2\n')
    rows = list(read_table(tmp_path / "t.csv").rows())
    assert [(row.line, bool(row.fault)) for row in rows] == [(4, False), (7, True), (8, False)]
