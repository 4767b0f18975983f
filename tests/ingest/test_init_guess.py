"""What init chooses, what it says of its choice, and where it stops."""

import json
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from tests.support.made_data import encoded, guessed, packed, picture, write_columns, write_images
from trainer.commands.init import init
from trainer.commands.init.guess import Hints, guess_data
from trainer.core.errors import UserError
from trainer.core.yaml12 import read_yaml

ROWS = range(24)
KINDS = [("mole", "wart", "cyst")[n // 2 % 3] for n in ROWS]
FOLDERS = ["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    "other",
    [
        {"age": [20 + 10 * (n % 5) for n in ROWS]},
        {"annotator": [f"user{n % 6}" for n in ROWS]},
        {"Reviewed by": [f"user{n % 6}" for n in ROWS], "was_cancelled": [n % 2 for n in ROWS]},
        {"confidence": [0.5 + n % 5 / 10 for n in ROWS]},
        {"kfold": [n % 5 for n in ROWS]},
        {"cameraId": [n % 4 for n in ROWS]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_bookkeeping_ids_and_measures_are_shown_and_not_learnt(root, other):
    write_columns(root, {**other, "finding": KINDS})
    guess = guess_data(root)
    assert (guess.params["label"], guess.params["attributes"]) == ("finding", [])
    notes = "\n".join(guess.notes)
    assert all(words in notes for words in (*other, "mole, wart, cyst", "--label"))


def test_all_attributes_leaves_out_a_tools_columns(root):
    write_columns(root, {"id": [1, 2], "annotator": [1, 2], "hat": [1, 0], "lead_time": [2, 3]})
    result = packed(root, labels="t.csv", label=None, attributes="all")
    assert result.pack.space.attribute_names == ["hat"]


def test_a_patient_column_is_the_group_and_another_id_is_offered(root):
    write_columns(root, {"Patient ID": [n // 2 for n in ROWS], "finding": KINDS})
    sides = list(guessed(root)[0].splits.values())
    assert sides[::2] == sides[1::2] and len(set(sides)) == 3
    assert guess_data(root, Hints(group="")).params["split"]["group"] is None
    write_columns(root, {"shelf_id": [n // 2 for n in ROWS], "finding": KINDS})
    assert any("'shelf_id'" in note and "--group" in note for note in guess_data(root).notes)


def test_a_patient_in_the_paths_is_the_group(root):
    write_images(root, [f"{KINDS[n]}/Patient_{n // 2}_view{n % 2}.png" for n in ROWS])
    sides = list(guessed(root)[0].splits.values())
    assert sides[::2] == sides[1::2] and len(set(sides)) == 3
    with pytest.raises(UserError, match="is in no image's path"):
        packed(root, split={"group": "/video/"})


def test_the_options_overrule_each_guess_and_reach_params_yaml(root, monkeypatch):
    write_images(root, [f"{n}.png" for n in range(8)])
    rows = [f"{n},{7 - n},a,{'개고'[n % 2]},{n % 2},1,{n > 5},{n // 2}\n" for n in range(8)]
    text = 'image,other,label,"kind, seen",hat,bag,is_test,who\n' + "".join(rows)
    (root / "mine.csv").write_text(text, "cp949")
    (root / "labels.csv").write_text("image,label\n1,a\n2,b\n")
    monkeypatch.chdir(root.parent)
    options = "--labels data/mine.csv --image other --attributes HAT --split is_test --group who"
    args = ["p", "--data", "data", "--recipe", "convnet", *options.split(), "--encoding", "cp949"]
    result = CliRunner().invoke(init, [*args, "--label", '"kind, seen"'], catch_exceptions=False)
    assert "개, 고" in result.output
    data = read_yaml(Path("p/params.yaml"))["data"]
    wanted = {"labels": "mine.csv", "image": "other", "label": "kind, seen", "attributes": ["hat"]}
    assert data.items() >= {**wanted, "encoding": "cp949"}.items()
    assert (data["split"]["column"], data["split"]["group"]) == ("is_test", "who")


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        (Hints(label=("findng",)), "--label: .* Did you mean 'finding'"),
        (Hints(labels=("u.csv",)), "--labels: there is no file u.csv"),
        (Hints(labels=("t.csv",), image="finding"), "no image in its column 'finding'"),
        (Hints(labels=(), group="who"), "class folders have no columns"),
        (Hints(label=(), attributes=()), "No column of t.csv looks like labels"),
        (Hints(encoding="utf-9"), "'utf-9' is no encoding"),
    ],
)
def test_an_option_that_does_not_fit_is_named(root, hints, message):
    write_columns(root, {"finding": KINDS[:4]})
    with pytest.raises(UserError, match=message):
        guess_data(root, hints)


UNREAD = {
    "ends in '.dcm'|ends in '.jpg'": ("l.csv", "image,label\nx/1.jpg,a\nx/3.jpg,b\n"),
    "old .xls": ("l.xls", b"\xd0\xcf\x11\xe0"),
    "--encoding": ("l.csv", "image,label\n1,кошка\n".encode("cp1251")),
    "4 numbers on a line": ("boxes.txt", "1.png 3 1 9 8\n3.png 2 0 7 7\n"),
    "not a list with an object": ("coco.json", json.dumps({"images": [{"file_name": "1.png"}]})),
    "no image with a tag": (
        "a.xml",
        '<annotations><image name="1.png"><box/></image></annotations>',
    ),
}


@pytest.mark.parametrize("cause", UNREAD)
def test_class_folders_never_stand_in_for_a_label_file_that_was_not_read(root, cause):
    name, content = UNREAD[cause]
    write_images(root, FOLDERS)
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=f"(?s)({cause}).*--labels none"):
        guess_data(root)
    assert guessed(root, labels=())[0].pack.space.classes == ("cat", "dog")


def test_every_other_file_that_might_hold_labels_is_named(root):
    write_images(root, FOLDERS)
    files = {
        "sample_submission.csv": "id,label\n1,0\n2,0\n",
        "class_dict.csv": "class,scale\ncat,1.5\n",
        "boxes/1.xml": "<annotation/>",
        "files.txt": "\n".join(FOLDERS),
        "LICENSE.txt": "cat/1.png by somebody",
    }
    (root / "boxes").mkdir()
    for name, text in files.items():
        (root / name).write_text(text)
    result, notes = guessed(root)
    assert result.pack.space.classes == ("cat", "dog")
    assert [name for name in files if name not in notes] == ["LICENSE.txt"]


@pytest.mark.parametrize("name", ["train.csv", "survival.csv"])
def test_a_made_split_never_stands_in_for_a_val_file_that_was_not_read(root, name):
    write_images(root, FOLDERS)
    (root / name).write_text("image,label\n1,a\n3,b\n")
    (root / "val.csv").write_text("image,label\nx/2.jpg,a\nx/4.jpg,b\n")
    with pytest.raises(UserError, match=r"val\.csv may hold labels"):
        guess_data(root)


def test_a_list_for_val_alone_does_not_become_all_the_data(root):
    write_images(root, ["train/a/1.png", "train/b/2.png", "val/images/3.png", "val/images/4.png"])
    with pytest.raises(UserError, match="val has no class that train has"):
        guess_data(root)
    (root / "val/val.csv").write_text("image,label\n3.png,a\n4.png,b\n")
    with pytest.raises(UserError, match="labels no training image"):
        guess_data(root)


def test_rows_are_skipped_only_for_photos_that_are_not_there(root):
    write_images(root, [f"{n}.png" for n in ROWS])

    def bad_rows(last, rows=None, **hints):
        rows = [f"{n}.png,{KINDS[n]}" for n in range(rows or len(ROWS) - len(last))]
        (root / "t.csv").write_text("\n".join(["image,label", *rows, *last]))
        return guess_data(root, Hints(**hints)).params["bad_rows"]

    assert bad_rows(["23.png,mole", "gone.png,mole"], rows=23) == "skip"
    assert bad_rows(["23.png,mole,wart"]) == "stop"
    assert bad_rows(["23.jpg,mole"]) == "stop"  # it is there, under another suffix
    assert bad_rows(["gone.png,mole", "23.png,mole,wart"]) == "stop"
    ragged = [f"{n}.png,mole,wart" for n in range(18, 24)]
    with pytest.raises(UserError, match="6 of 24 rows cannot be used"):
        bad_rows(ragged)
    assert bad_rows(ragged, labels=("t.csv",)) == "stop"


@pytest.mark.parametrize(("word", "encoding"), [("Café", "cp1252"), ("狗", "gbk")])
def test_init_takes_the_stated_encoding_and_guesses_none(root, word, encoding):
    write_images(root, FOLDERS)
    (root / "t.csv").write_text(f"image,label\n3,dog\n4,{word}\n", encoding)
    with pytest.raises(UserError, match=r"t\.csv line 3 is not utf-8 .* --encoding"):
        guess_data(root)
    assert guessed(root, encoding=encoding)[0].column("label") == ["dog", word]


def test_a_utf_16_file_does_not_give_its_encoding_to_an_ascii_one(root):
    write_images(root, FOLDERS)
    (root / "train.csv").write_text("image,label\n1,dog\n2,eel\n")
    (root / "test.csv").write_text("image,label\n3,dog\n4,eel\n", "utf-16")
    assert guessed(root)[0].column("label") == ["dog", "eel", "dog", "eel"]


def test_when_no_image_can_be_read_one_is_named_with_why(root):
    write_images(root, FOLDERS)
    for name in FOLDERS:
        (root / name).write_text("version https://git-lfs")
    with pytest.raises(UserError, match=r"1\.png: it is only a Git LFS pointer"):
        guess_data(root)
    with pytest.raises(UserError, match=r"cat/1\.png: it is only a Git LFS pointer"):
        packed(root)


def test_no_control_code_of_the_data_reaches_the_terminal(root, monkeypatch, capsys):
    odd = "\x1b]0;t\x07"
    write_columns(root, {"label": ["a", odd] * 2, f"c{odd}": ["x|y", "x", f"y|{odd}", ""]})
    monkeypatch.chdir(root.parent)
    output = CliRunner().invoke(init, ["p", "--data", "data", "--recipe", "convnet"]).output
    result = packed(root, labels="t.csv", attributes="all", kinds={"label": "values"})
    assert odd in result.pack.space.classes
    for printed in (output, capsys.readouterr().out):
        assert "\\x1b]0;t\\x07" in printed and "\x1b" not in printed


def test_rows_are_not_skipped_while_photos_lie_there_under_other_names(root):
    write_images(root, [*(f"{n}.png" for n in ROWS), "renamed.png"])
    rows = [f"{n}.png,{KINDS[n]}" for n in ROWS]
    (root / "t.csv").write_text("\n".join(["image,label", *rows, "old name.png,mole"]))
    assert guess_data(root).params["bad_rows"] == "stop"


@pytest.mark.parametrize(
    "name", ["default/{}/000{}.parquet", "{}-{}.parquet", "{0}/part-0000{1}-a{1}.snappy.parquet"]
)
def test_every_shard_of_a_data_set_is_read(root, name):
    for seed, (split, shard) in enumerate(product(["train", "test"], range(3))):
        file = root / name.format(split, shard)
        file.parent.mkdir(parents=True, exist_ok=True)
        images = [{"bytes": encoded(picture(2 * seed + n))} for n in range(2)]
        pq.write_table(pa.table({"image": images, "label": ["a", "b"]}), file)
    result, _ = guessed(root)
    assert (len(result.labels), result.metrics["test"]) == (12, 6)


def test_the_size_of_val_is_the_given_one_or_the_expected_one_and_counts_groups(root):
    write_columns(root, {"label": KINDS, "patient": [n // 2 for n in ROWS]})
    assert (guess_data(root).val_size, guess_data(root, Hints(group="")).val_size) == (1, 2)
    write_columns(root, {"label": KINDS, "split": ["train"] * 17 + ["val"] * 7})
    assert guess_data(root).val_size == 7
