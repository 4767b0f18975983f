"""A split, a path or a class's name that the data brings along is used, or pointed out."""

import json

import pytest

from tests.support.made_data import guessed, packed, write_columns, write_images
from trainer.core.errors import UserError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("column", "cells", "last"),
    [
        ("is_valid", [False, True], "val"),
        ("is_training_image", [1, 0], "test"),
        ("isTest", ["no", "yes"], "test"),
        ("partition", [0, 1], "val"),
        ("Usage", ["Training", "PrivateTest"], "test"),
        ("data set", ["trainval", "TEST"], "test"),
    ],
)
def test_a_split_column_is_known_in_its_usual_forms(root, column, cells, last):
    write_columns(root, {"label": ["a", "b"] * 2, column: [cells[0]] * 2 + [cells[1]] * 2})
    result, _ = guessed(root)
    assert list(result.splits.values()) == ["train", "train", last, last]
    assert not result.pack.space.attributes


def test_a_yes_no_column_named_train_is_about_trains(root):
    write_columns(root, {"train": [1, 0, 1], "boat": [1, 1, 0]})
    assert guessed(root)[0].column("train") == [1, 0, 1]


def test_a_split_column_that_is_not_understood_stops_init(root):
    write_columns(root, {"label": ["a", "b"] * 2, "split": [1, 1, 2, 3]})
    with pytest.raises(UserError, match="its split is '1'"):
        guessed(root)
    assert not guessed(root, split="")[0].pack.space.attributes


IMAGES = ["images/cat/1.png", "images/dog/2.png", "images/cat/3.png", "images/dog/4.png"]
LAYOUTS = {
    "lists of paths": {"meta/train.txt": "cat/1\ndog/2\n", "meta/test.txt": "cat/3\ndog/4\n"},
    "lists in camel case": {
        "myTrain.txt": "cat/1.png\ndog/2.png",
        "myTest.txt": "cat/3.png\ndog/4.png",
    },
    "ids in side files": {
        "images.txt": "7 cat/1.png\n8 dog/2.png\n9 cat/3.png\n10 dog/4.png\n",
        "image_class_labels.txt": "10 2\n9 1\n8 2\n7 1\n",
        "classes.txt": "1 cat\n2 dog\n",
        "train_test_split.txt": "9 0\n7 1\n8 1\n10 0\n",
    },
    "tables with other columns": {
        "train.csv": "image,label,note\n1,cat,x\n2,dog,y\n",
        "test.csv": "label,image\ncat,3\ndog,4\n",
    },
    "cvat subsets": {
        "annotations.xml": "<annotations>"
        + "".join(
            f'<image name="{name}" subset="{subset}"><tag label="{name[7:10]}"/></image>'
            for name, subset in zip(IMAGES, ["Train", "Train", "Test", "Test"], strict=True)
        )
        + "</annotations>"
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_split_in_files_is_taken(root, layout):
    write_images(root, IMAGES)
    for name, text in LAYOUTS[layout].items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    result, _ = guessed(root)
    assert result.column("label") == ["cat", "dog"] * 2
    assert result.splits == dict(zip(IMAGES, ["train", "train", "test", "test"], strict=True))


def test_split_folders_may_have_longer_names_and_a_test_folder_no_classes(root):
    names = [f"pets_{split}/{kind}/1.png" for split in ("train", "val") for kind in "ab"]
    write_images(root, [*names, "test/unknown/1.png"])
    result = packed(root)
    assert result.splits == dict(zip(names, ["train", "train", "val", "val"], strict=True))
    assert (result.pack.space.classes, result.found("unused_image")) == (
        ("a", "b"),
        ["test/unknown/1.png"],
    )


def test_a_table_in_each_folder_is_read_whole(root):
    write_images(root, ["monday/1.png", "friday/1.png"])
    for folder, label in {"monday": "a", "friday": "b"}.items():
        (root / folder / "metadata.csv").write_text(f"file_name,label\n1.png,{label}\n")
    assert guessed(root)[0].labels == {
        "friday/1.png": {"label": "b"},
        "monday/1.png": {"label": "a"},
    }


def test_a_split_is_not_made_in_silence_beside_one_that_is_not_used(root, capsys):
    write_columns(root, {"label": ["a", "b"] * 2, "fold": [0, 1, 2, 3]})
    (root / "test_ids.txt").write_text("3\n")
    packed(root, labels="t.csv")
    assert "though the column 'fold', test_ids.txt may hold one" in capsys.readouterr().out
    packed(root, labels="t.csv", split={"column": None})
    assert "may hold one" not in capsys.readouterr().out


PATHS = [
    "/data/local-files/?d=home/me/shop/my%20photo{}.png",
    "/data/upload/12/0a1b2c3{0}-my%20photo{0}.png",
    "https://photos.invalid/a/shop/my%20photo{}.png?signature=x/y",
    "s3://bucket/my photo{}.png",
    "file:///C:/Users/me/shop/my%20photo{}.png",
    "old-name/shop/my photo{}.png",
    "../input/set/pictures/my photo{}.png",
    "D:\\work\\pictures\\my photo{}.png",
]


@pytest.mark.parametrize("path", PATHS)
def test_a_path_from_another_place_finds_its_image(root, path):
    write_images(root, ["shop/my photo0.png", "shop/my photo1.png"])
    (root / "t.csv").write_text(f"image,label\n{path.format(1)},b\n{path.format(0)},a\n")
    assert guessed(root)[0].labels == {f"shop/my photo{n}.png": {"label": "ab"[n]} for n in (0, 1)}


@pytest.mark.parametrize("paths", [["cat/1.png", "dog/2.png"], ["val/1.png", "val/2.png"]])
def test_a_namesake_in_another_folder_is_no_moved_image(root, paths):
    write_images(root, ["train/1.png", "train/2.png"])
    (root / "t.csv").write_text("image,label\n{},a\n{},b\n".format(*paths))
    with pytest.raises(UserError, match="2 of 2 rows"):
        packed(root, labels="t.csv")


def test_when_every_file_is_missing_the_message_says_what_the_paths_share(root, capsys):
    write_images(root, ["png/1.png", "png/2.png"])
    (root / "t.csv").write_text("image,label\nscans/a/1.dcm,a\nscans/b/2.dcm,b\n")
    with pytest.raises(UserError, match=r"starts with 'scans/' and ends in '\.dcm'"):
        packed(root, labels="t.csv")
    assert "such as png/1.png" in capsys.readouterr().out


def test_val_with_other_names_for_the_classes_stops(root):
    write_columns(root, {"label": ["cat", "dog", 0, 1], "split": ["train", "train", "val", "val"]})
    with pytest.raises(UserError, match="val has '0', '1' and train has 'cat', 'dog'"):
        packed(root, labels="t.csv")


@pytest.mark.parametrize(
    ("folders", "name", "text"),
    [
        (["n01", "n02"], "n.txt", "n03\ttench, Tinca\nn02\tbig cat\nn01\ttench, Tinca\n"),
        (["n01", "n02"], "n.csv", 'code,name\nn01,"tench, Tinca"\nn02,big cat\n'),
        (["1", "2"], "n.csv", 'ClassId,Name\n1,"tench, Tinca"\n2,big cat\n'),
        (["n01", "n02"], "n.json", json.dumps({"n02": "big cat", "n01": "tench, Tinca"})),
        (["00", "01"], "n.json", json.dumps(["tench, Tinca", "big cat"])),
    ],
)
def test_a_names_file_renames_folders(root, folders, name, text):
    write_images(root, [f"{folder}/1.png" for folder in folders])
    (root / name).write_text(text)
    assert packed(root, names=name).column("label") == ["tench, Tinca", "big cat"]
