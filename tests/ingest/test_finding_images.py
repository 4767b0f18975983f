import os

import pytest

from tests.support.made_data import packed, write_images
from trainer.commands.init.guess import guess_data
from trainer.core.errors import UserError
from trainer.data.images.walk import Tree
from trainer.ingest.config import DataParams
from trainer.ingest.labels.locate import Locator
from trainer.ingest.tables import cells


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def test_class_folders_survive_strays_and_hidden_files(root):
    images = ["cat/1.PNG", "cat/more/2.png", "NA/1.png"]
    write_images(root, [*images, ".cache/x/1.png", "cat/._1.png", "__MACOSX/cat/1.png", "top.png"])
    (root / "cat/notes.txt").write_text("x")
    (root / "cat/loop").symlink_to(root)
    (root / "empty").mkdir()
    result = packed(root, image="id", label="kind", split={"column": "fold"})
    assert result.labels == {name: {"label": name.split("/")[0]} for name in images}
    assert result.found("stray_file") == ["cat/notes.txt"]
    assert result.found("unused_image") == ["top.png"]


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "TEST"),
        ("set/train_set", "set/valid", "set/test-images"),
        ("seg_train/seg_train", "dev", "seg_test/seg_test"),
    ],
)
def test_split_folders_are_known_by_any_usual_name(root, folders):
    write_images(root, [f"{folder}/{label}/1.png" for folder in folders for label in "ab"])
    result = packed(root)
    assert result.pack.space.classes == ("a", "b")
    assert [result.splits[f"{folder}/a/1.png"] for folder in folders] == ["train", "val", "test"]


def test_train_may_be_a_class(root):
    write_images(root, ["train/1.png", "car/1.png", "bus/1.png"])
    assert packed(root).pack.space.classes == ("bus", "car", "train")


def test_classes_are_matched_by_name_across_split_folders(root):
    write_images(
        root, ["train/a/1.png", "train/b/1.png", "test/b/1.png", "val/c/1.png", "val/a/1.png"]
    )
    result = packed(root)
    assert result.labels["test/b/1.png"] == {"label": "b"}
    assert result.found("absent_class", "detail")[0].startswith("'c'")


@pytest.mark.parametrize(
    ("names", "params", "message"),
    [
        (["train/a/1.png", "train/b/1.png", "holdout/a/1.png"], {}, "'holdout' holds classes"),
        (["train/1.png", "test/1.png"], {}, "two or more class folders"),
        (["a/1.png", "b/1.png"], {"attributes": ["hat"]}, r"data.attributes: .* Set it to \[\]"),
        (["a/1.png", "b/1.png"], {"labels": "labels.parquet"}, "class folders, set it to null"),
        (["a/1.png", "b/1.png"], {"labels": "../t.csv"}, "outside data.path"),
    ],
)
def test_a_layout_that_does_not_fit_is_explained(root, names, params, message):
    write_images(root, names)
    with pytest.raises(UserError, match=message):
        packed(root, **params)


@pytest.mark.skipif(os.name == "nt", reason="a link needs an administrator")
def test_a_linked_folder_that_dvc_cannot_watch_needs_consent(root):
    write_images(root.parent, ["data/a/1.png", "elsewhere/1.png"])
    (root / "b").symlink_to(root.parent / "elsewhere")
    with pytest.raises(UserError, match="where DVC sees no change"):
        packed(root)
    assert packed(root, follow_links=True).pack.names == ["a/1.png", "b/1.png"]


@pytest.mark.skipif(os.name == "nt", reason="every name there is Unicode")
def test_a_name_that_is_not_utf8_is_packed(root):
    write_images(root, [os.fsdecode(b"a/caf\xe9.png"), "b/1.png"])
    assert packed(root).column("label") == ["a", "b"]


def test_no_image_stands_in_for_another(root):
    write_images(root, ["a/1.png", "b/1.png", "a/2.png", "a/3.png", "a/4.png", "../out/4.png"])
    paths = [
        "a/2.png",
        "3",
        "1.png",
        "b/2.png",
        "a/3.jpg",
        "../out/4.png",
        root.parent / "out/4.png",
    ]
    (root / "t.csv").write_text(
        "image,label\n" + "".join(f"{c},{n}\n" for n, c in enumerate(paths))
    )
    result = packed(root, labels="t.csv", bad_rows="skip")
    assert result.pack.names == ["a/2.png", "a/3.png"]
    assert result.found("ambiguous_file") == ["1.png"]
    assert result.found("missing_file") == ["b/2.png", "a/3.jpg"]
    assert len(result.found("outside_path")) == 2
    assert "a/1.png" in packed(root, labels="t.csv", bad_rows="skip", image_folder="a").pack.names


def test_class_folders_take_image_folder_as_a_table_does(root):
    names = ["a/b/cat/1.png", "a/b/dog/2.png"]
    write_images(root, names)
    for folder in (".", "a\\b", str(root / "a")):
        assert packed(root, image_folder=folder).pack.names == names
    with pytest.raises(UserError, match=r"data\.image_folder: there is no folder c "):
        packed(root, image_folder="c")


def test_splits_that_share_file_names_keep_to_their_own_folders(root):
    write_images(root, ["train/1.png", "train/2.png", "test/1.png"])
    for split in ("train", "test"):
        (root / f"{split}.csv").write_text("image,label\n1,a\n2,b\n")
    result = packed(root, labels={"train": "train.csv", "test": "test.csv"}, bad_rows="skip")
    assert result.splits == {"train/1.png": "train", "train/2.png": "train", "test/1.png": "test"}
    assert result.found("missing_file", "place") == ["test.csv line 3"]


def test_split_folders_serve_a_table_with_no_split_column(root):
    write_images(root, ["train/1.png", "train/2.png", "valid/3.png"])
    (root / "t.csv").write_text("image,label\n1,a\n2,b\n3,a\n")
    assert list(packed(root, labels="t.csv").splits.values()) == ["train", "train", "val"]
    with pytest.raises(UserError, match=r"data\.split\.column: .* no column 'fold'"):
        packed(root, labels="t.csv", split={"column": "fold"})


def test_the_guess_for_class_folders_is_the_defaults(root):
    write_images(root, ["a/1.png", "b/1.png"])
    (root / "README.txt").write_text("Two classes, and 2 images.\n")
    guess = guess_data(root)
    assert guess.params == DataParams(path=str(root), encoding="utf-8").model_dump()
    assert (guess.rows, guess.typical_size) == (2, (12, 12))


def test_the_guess_finds_each_columns_part(root):
    write_images(root, [f"img/{n + 100}.png" for n in range(11)])
    rows = [
        f"{n};{n + 100};{'abc'[n % 3]};{n % 2};{'xy'[n % 2]};Item {n};{['train', 'test'][n > 8]}\n"
        for n in range(12)
    ]
    (root / "t.csv").write_text("Stock\nrow;sku;kind;hat;colour;title;part\n" + "".join(rows))
    params = guess_data(root).params
    assert (params["image"], params["label"], params["split"]["column"]) == ("sku", "kind", "part")
    assert (params["attributes"], params["bad_rows"]) == (["hat", "colour"], "skip")
    assert packed(root, **params).metrics["skipped"] == 1


def test_the_guess_pairs_lists_with_their_splits_and_names(root):
    write_images(root, ["1.png", "2.png", "3.png"])
    (root / "train_list.txt").write_text("1.png 0\n2.png 1\n")
    (root / "val_list.txt").write_text("3.png 1\n")
    (root / "label_list.txt").write_text("0 cat\n1 dog\n")
    result = packed(root, **guess_data(root).params)
    assert (result.column("label"), result.splits["3.png"]) == (["cat", "dog", "dog"], "val")


@pytest.mark.parametrize("splits", [[""], ["train/", "val/"]])
def test_an_unlabelled_folder_is_no_class_no_split_and_no_alarm(root, splits):
    write_images(root, [f"{split}{kind}/1.png" for split in splits for kind in "ab"])
    write_images(root, ["more/a/1.png", "more/2.png"], 9)
    result = packed(root, unlabelled="more", rare_classes={"below": 1})
    assert result.pack.space.classes == ("a", "b")
    assert [result.labels[name] for name in ("more/a/1.png", "more/2.png")] == [{"label": None}] * 2
    assert not result.found("unlabelled") + result.found("unused_image")
    with pytest.raises(UserError, match=r"data\.unlabelled: there is no folder mor "):
        packed(root, unlabelled="mor")


def test_unlabelled_photos_have_unknown_tags_unless_a_row_labels_them(root):
    write_images(root, ["1.png", "more/2.png", "more/3.png"])
    (root / "t.csv").write_text("image,tags,camera\n1,hat,x\n2,,y\n")
    params = {"label": None, "attributes": ["tags"], "slices": ["camera"], "unlabelled": "more"}
    result = packed(root, labels="t.csv", **params)
    assert result.labels == {
        "1.png": {"hat": 1},
        "more/2.png": {"hat": 0},
        "more/3.png": {"hat": None},
    }


def test_class_folders_have_no_columns_to_slice_by(root):
    write_images(root, ["a/1.png", "b/1.png"])
    with pytest.raises(UserError, match=r"data\.slices: .* have no columns"):
        packed(root, slices=["camera"])


@pytest.mark.parametrize("start", ["/data/upload/12/0a1b2c3d-", "http://host.invalid/data/upload/"])
def test_an_upload_that_label_studio_renamed_is_found(root, start):
    write_images(root, ["IMG 1 (2).png", "shop/café & co.png", "plain.png", "a b.png", "a_b.png"])
    names = ["IMG_1_2.png", "café__co.png", "plain.png", "a_b.png"]
    rows = "".join(f"{start}{name},{n}\n" for n, name in enumerate(names))
    (root / "t.csv").write_text(f"image,label\n{rows}", "utf-8")
    result = packed(root, labels="t.csv", bad_rows="skip")
    assert result.pack.names == ["IMG 1 (2).png", "shop/café & co.png", "plain.png"]
    assert len(result.found("ambiguous_file")) == 1


@pytest.mark.parametrize("cell", ["sku{}/a/front.png", "SKU{}/a/front", "front.png"])
def test_the_search_among_namesakes_does_not_visit_them_all(root, monkeypatch, cell):
    names, calls, text = [f"shop/sku{n}/a/front.png" for n in range(300)], [], cells.text
    locator = Locator(Tree(root, names), None)
    monkeypatch.setattr(cells, "text", lambda cell: calls.append(cell) or text(cell))
    for n, name in enumerate(names):
        assert locator.find(cell.format(n), f"shop/sku{n}", None) == name
    assert len(calls) < 30 * len(names)
