"""Patterns, exclusions, split lists and label files that are no plain table."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.made_data import packed, write_images
from trainer.core.errors import UserError
from trainer.ingest.tables.pattern import Pattern


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


PIECES = st.lists(st.sampled_from(["a", "_", ".", "/", "_a", "{}", "{x}"]), min_size=1, max_size=7)
QUICK = settings(max_examples=300, derandomize=True, deadline=None)


@QUICK
@given(PIECES, st.lists(st.text("a_./", min_size=1, max_size=3), min_size=7, max_size=7), st.data())
def test_a_pattern_agrees_with_the_lazy_regular_expression(pieces, fills, data):
    names = iter("bcdefgh")
    template = "".join(f"{{{next(names)}}}" if piece == "{x}" else piece for piece in pieces)
    if not re.search("{", template) or re.search(r"}{|^\.?/|//|/$", template):
        return
    regex = "".join({"{}": "[^/]+?", "{x}": "([^/]+?)"}.get(p, re.escape(p)) for p in pieces)
    if pieces[-1] == "{}":
        regex = regex.removesuffix("[^/]+?") + ".+"
    filled = "".join(fill if "{" in p else p for p, fill in zip(pieces, fills, strict=False))
    for path in (filled, data.draw(st.text("a_./", max_size=9))):
        expected = re.fullmatch(regex, path)
        assert Pattern(template).match(path) == (expected and expected.groups())


@QUICK
@given(st.text("ab_ 1é", max_size=8), st.integers(0, 10**6), st.sampled_from(["_", ""]))
def test_a_counter_is_taken_off_the_end_of_any_name(start, number, mark):
    label = f"x{start}y"
    assert Pattern(f"{{label}}{mark}{{#}}.jpg").match(f"{label}{mark}{number}.JPG") == (label,)
    assert Pattern("{label}_{#}.jpg").match(f"{label}_{number}b.jpg") is None


def test_a_path_that_would_make_a_regular_expression_backtrack_for_years_is_refused():
    assert Pattern("_".join(["{}"] * 40) + "-{}.jpg").match("a_" * 100_000 + ".jpg") is None


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{label/{}", "no partner"),
        ("{a}{b}.png", "two fields touch"),
        ("{label}/{label}/{}", "stands twice"),
        ("*/*.png", "with fields"),
        ("{label}/{}.jpg", "fits no image, such as a/1.png"),
        ("{kind}/{}", "no column 'label'"),
    ],
)
def test_a_pattern_that_cannot_work_says_why(root, pattern, message):
    write_images(root, ["a/1.png", "b/1.png"])
    with pytest.raises((UserError, ValueError), match=message):
        packed(root, pattern=pattern)


def test_a_pattern_that_fits_few_photos_stops_until_the_rest_are_excluded(root):
    write_images(root, ["a.1.png", "b.1.png", *(f"a_{n}.png" for n in range(7))])
    with pytest.raises(UserError, match=r"fits only 2 of 9 images, and not a_0.png.*data\.exclude"):
        packed(root, pattern="{label}.{}.png")
    assert packed(root, pattern="{label}.{}.png", exclude=["a_*"]).column("label") == ["a", "b"]


@pytest.mark.parametrize(
    ("path", "params"),
    [
        ("{kind}/{label}/1.png", {"pattern": "rgb/{label}/{}"}),
        ("{label}/{kind}/1.png", {"pattern": "{label}/rgb/{}"}),
        ("{label}/1/{kind}.png", {"pattern": "{label}/{}/rgb.png"}),
        ("{kind}/{label}/1.png", {"pattern": "{label}/{}", "image_folder": "rgb"}),
    ],
)
def test_a_pattern_may_choose_one_rendering_of_many_by_name(root, path, params):
    write_images(root, [path.format(kind=k, label=c) for k in ("rgb", *"12345") for c in "ab"])
    assert packed(root, **params).pack.names == [path.format(kind="rgb", label=c) for c in "ab"]


def test_a_patterns_columns_take_every_role_and_misfits_are_counted(root):
    names = ["pets_train/NA/p1_c1_yes.png", "pets_train/EU/p2_c2_no.png", "test/EU/p3_c1_no.png"]
    write_images(root, [*names, "pets_train/EU/masks/1.png"])
    roles = {"attributes": ["hat"], "slices": ["camera"], "split": {"group": "person", "val": 0.0}}
    result = packed(root, pattern="{split}/{label}/{person}_{camera}_{hat}.png", **roles)
    assert [result.labels[name] for name in names] == [
        {"label": "NA", "hat": 1},
        {"label": "EU", "hat": 0},
        {"label": "EU", "hat": 0},
    ]
    assert [result.splits[name] for name in names] == ["train", "train", "test"]
    assert len(set(result.pack.index["group"])) == 3
    assert result.found("unmatched_image") == ["pets_train/EU/masks/1.png"]


def test_split_folders_read_the_same_with_their_pattern_and_without(root):
    write_images(root, [f"{s}/{c}/{n}.png" for s in ("train", "valid") for c in "ab" for n in "12"])
    plain = packed(root)
    labels, splits = plain.labels, plain.splits
    written = packed(root, pattern="{split}/{label}/{}")
    assert (written.labels, written.splits, written.metrics) == (labels, splits, plain.metrics)


def test_a_pattern_adds_columns_to_a_table_and_tells_a_photo_from_its_mask(root):
    write_images(root, [f"{side}/{kind}/{side}.png" for side in "lr" for kind in ("rgb", "mask")])
    (root / "t.csv").write_text("image,label\nl,a\nr,b\n")
    result = packed(root, labels="t.csv", pattern="{side}/rgb/{}", attributes=["side"])
    assert result.labels == {
        "l/rgb/l.png": {"label": "a", "side": "l"},
        "r/rgb/r.png": {"label": "b", "side": "r"},
    }


def test_a_row_for_an_excluded_photo_is_passed_over_and_finds_no_namesake(root):
    write_images(root, ["1.png", "x/1.png", "x/2.png", "x/3_draft.png", "x/old/4.png"])
    (root / "t.csv").write_text("image,label\n1.png,c\nx/1.png,a\n2,b\n3_draft,c\n4,c\n")
    result = packed(root, labels="t.csv", exclude=["/1.png", "*_draft.png", "old", "typo"])
    assert result.labels == {"x/1.png": {"label": "a"}, "x/2.png": {"label": "b"}}
    assert len(result.found("excluded_file")) == 3
    assert result.found("idle_exclude", "detail")[0].startswith("typo")


def test_files_that_dvc_ignores_count_no_more_than_for_a_colleague_who_lacks_them(
    root, monkeypatch
):
    drafts = ["a/2_draft.png", "old/1.png"]
    write_images(root, ["a/1.png", "b/1.png", "b/keep_draft.png", *drafts])
    (root.parent / ".dvc").mkdir()
    (root.parent / ".dvcignore").write_text("*_draft.png\n!keep*\n/data/old/\n*.csv\n")
    monkeypatch.chdir(root.parent)
    mine = packed(root)
    assert mine.pack.names == ["a/1.png", "b/1.png", "b/keep_draft.png"]
    for name in drafts:
        (root / name).unlink()
    theirs = packed(root)
    assert (mine.metrics, mine.audit) == (theirs.metrics, theirs.audit)
    (root / "t.csv").write_text("image,label\n")
    with pytest.raises(UserError, match=r"\.dvcignore hides t\.csv"):
        packed(root, labels="t.csv")


@pytest.mark.parametrize("line", ["{}.png", "{}", "C:\\old\\img\\{}.png", "{}.png 7", "{}.png,x"])
@pytest.mark.parametrize("labels", ["t.csv", None])
def test_lists_of_names_give_the_split(root, line, labels):
    names = [f"img/{'ab'[n % 2]}/{n}.png" for n in range(5)]
    write_images(root, names)
    (root / "t.csv").write_text("image,label\n0,a\n1,b\n2,a\n3,b\n4,a\n")
    line = line.replace("{}", "{1}\\{0}") if "C:" in line else line
    for file, numbers in {"one.txt": [0, 1], "two.txt": [2, 3]}.items():
        (root / file).write_text("\r\n".join(line.format(n, "ab"[n % 2]) for n in numbers))
    split = {"lists": {"train": "one.txt", "test": "two.txt"}, "val": 0.0}
    result = packed(root, labels=labels, split=split)
    assert result.splits == dict(zip(names, ["train", "train", "test", "test"], strict=False))
    assert result.found("unused_image") == [names[4]]
    only_test = packed(root, labels=labels, split={**split, "lists": {"test": "two.txt"}})
    assert only_test.splits[names[4]] == "train"


@pytest.mark.parametrize(
    ("text", "message"),
    [("1\n2\n", "has it in test and train"), ("2\n9\n", "b.txt line 2"), ("9\n", "names no image")],
)
def test_a_list_that_overlaps_or_names_no_photo_stops(root, text, message):
    write_images(root, ["a/0.png", "b/1.png", "b/2.png"])
    (root / "a.txt").write_text("0\n1\n")
    (root / "b.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        packed(root, split={"lists": {"train": "a.txt", "test": "b.txt"}})


def flags(image, *set_ones):
    return json.dumps({"flags": {n: n in set_ones for n in ("cat", "dog")}, "imagePath": image})


SAME_LABELS = {
    "labelme": {"x/1.json": flags("1.png", "cat"), "y/2.json": flags("renamed.png", "dog")},
    "fiftyone": {"l.json": json.dumps({"classes": ["dog", "cat"], "labels": {"1": 1, "2": "0"}})},
    "fiftyone by name": {"l.json": json.dumps({"labels": {"1": "cat", "2": {"label": "dog"}}})},
    "no header": {"l.csv": "x/1.png,cat\ny/2.png,dog\n"},
    "no header, label first": {"l.csv": "cat;x/1.png\ndog;y/2.png\n"},
    "no header, a mark after each row": {"l.csv": "x/1.png,cat,\ny/2.png,dog,\n"},
    "no header, split last": {"l.csv": "x/1.png,cat,train\ny/2.png,dog,train\n"},
    "a table a folder": {"x/a.csv": "image,label\n1,cat\n", "y/b.csv": "Label,image\ndog,2\n"},
}


@pytest.mark.parametrize("form", SAME_LABELS)
def test_other_label_files_become_rows_like_any_other(root, form):
    write_images(root, ["x/1.png", "y/2.png"])
    for name, text in SAME_LABELS[form].items():
        (root / name).write_text(text)
    result = packed(root, labels=list(SAME_LABELS[form]))
    assert result.labels == {"x/1.png": {"label": "cat"}, "y/2.png": {"label": "dog"}}


def test_vertex_rows_may_lack_a_split_and_have_several_labels(root):
    write_images(root, [f"img/{n}.png" for n in range(3)])
    rows = ["TEST,gs://b/img/0.png,train", "UNASSIGNED,gs://b/img/1.png,car,train"]
    (root / "t.csv").write_text("\n".join([*rows, "gs://b/img/2.png,car"]))
    result = packed(root, labels="t.csv", label=None, attributes=["label"], split={"val": 0.0})
    assert list(result.splits.values()) == ["test", "train", "train"]
    assert (result.column("car"), result.column("train")) == ([0, 1, 1], [1, 1, 0])
