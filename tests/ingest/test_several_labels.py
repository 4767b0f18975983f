"""Several labels an image, in the forms that tools write, from init's guess to the pack."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.made_data import guessed, packed, packed_columns, write_columns, write_images
from trainer.core.errors import UserError
from trainer.ingest.labels import tags

NAMES = ["hat", "bag", "café"]
WORN = [["hat"], ["bag"], ["café"], ["hat", "bag"], ["bag", "café"], ["hat", "bag", "café"]]
IMAGES = [f"{n}.png" for n in range(len(WORN))]
TRUTH = {
    image: {name: int(name in worn) for name in NAMES}
    for image, worn in zip(IMAGES, WORN, strict=True)
}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def flags(worn):
    return [int(name in worn) for name in NAMES]


CELLS = {
    "json": json.dumps,
    "python": str,
    "tuple": lambda worn: str(tuple(worn)),
    "set": lambda worn: str(set(worn)),
    "numpy": lambda worn: str(np.array(worn)),
    "postgres": lambda worn: "{" + ",".join(worn) + "}",
    "label studio": lambda worn: json.dumps({"choices": worn}) if len(worn) > 1 else worn[0],
    "taxonomy": lambda worn: json.dumps([{"taxonomy": [[name] for name in worn]}]),
    "flags by name": lambda worn: json.dumps({name: name in worn for name in NAMES}),
    **{f"between {mark!r}": mark.join for mark in (" ", ", ", ";", "|", "+", "/", " & ", "、")},
}


@pytest.mark.parametrize("form", CELLS)
def test_tags_in_any_notation_are_tags(root, form):
    write_columns(root, {"label": list(map(CELLS[form], WORN))})
    assert guessed(root)[0].labels == TRUTH


VECTORS = {
    "list": lambda worn: str(flags(worn)),
    "numpy floats": lambda worn: str(np.array(flags(worn), float)),
    "booleans": lambda worn: json.dumps(list(map(bool, flags(worn)))),
    "spaces": lambda worn: " ".join(map(str, flags(worn))),
    "commas": lambda worn: ",".join(map(str, flags(worn))),
    "indices": lambda worn: str([NAMES.index(name) for name in worn]),
    "spaced indices": lambda worn: " ".join(str(NAMES.index(name)) for name in worn),
}


@pytest.mark.parametrize("form", VECTORS)
def test_vectors_and_indices_take_their_names_by_position(root, form):
    write_columns(root, {"labels": list(map(VECTORS[form], WORN))})
    assert [list(row.values()) for row in guessed(root)[0].labels.values()] == list(
        map(flags, WORN)
    )
    (root / "n.txt").write_text("\n".join(NAMES), "utf-8")
    kinds = {"labels": "tags"} if form == "spaced indices" else {}
    params = {"label": None, "attributes": "all", "names": "n.txt", "kinds": kinds}
    assert packed(root, labels="t.csv", **params).labels == TRUTH


def studio_task(image, worn, imported=None):
    result = [{"from_name": "worn", "type": "choices", "value": {"choices": worn}}]
    skipped = {"was_cancelled": True, "result": []}
    data = {"image": image, "worn": imported} if imported else {"image": image}
    return {"data": data, "annotations": [skipped, {"result": result}]}


def cvat(images):
    tagged = (
        f'<image name="{image}">' + "".join(f'<tag label="{n}"/>' for n in worn) + "</image>"
        for image, worn in images
    )
    return f'<?xml version="1.0" encoding="utf-8"?><annotations>{"".join(tagged)}</annotations>'


PAIRS = list(zip(IMAGES, WORN, strict=True))
FILES = {
    "studio.json": json.dumps([studio_task(*pair) for pair in PAIRS]),
    "studio-over-a-word.json": json.dumps([studio_task(*pair, "hat") for pair in PAIRS]),
    "studio-over-a-list.json": json.dumps([studio_task(*pair, ["hat"]) for pair in PAIRS]),
    "studio-min.json": json.dumps(
        [{"image": i, "worn": {"choices": w}} for i, w in PAIRS], indent=1
    ),
    "mapping.json": json.dumps(dict(PAIRS)),
    "lines.json": "\n".join(json.dumps({"file_name": i, "labels": w}) for i, w in PAIRS),
    "annotations.xml": cvat(PAIRS),
    "long.csv": "image,tag\n" + "".join(f"{i},{name}\n" for i, w in PAIRS for name in w),
    "numbered.csv": "image,Tag 1,Tag 2,Tag 3\n"
    + "".join(f"{i},{','.join([*w, '', ''][:3])}\n" for i, w in PAIRS),
    "ticks.csv": "image,hat,bag,café\n"
    + "".join(f"{i},{'x' * a},{'✓' * b},{'1' * c}\n" for i, w in PAIRS for a, b, c in [flags(w)]),
    **{
        f"{name}.txt": "".join(
            f"{i}\t{mark.join(str(NAMES.index(n)) for n in w)}\n" for i, w in PAIRS
        )
        for name, mark in {"spaces": " ", "commas": ","}.items()
    },
    "flags.txt": "".join(f"{i} {VECTORS['spaces'](w)}\n" for i, w in PAIRS),
}


@pytest.mark.parametrize("name", FILES)
def test_a_tools_file_gives_the_same_tags(root, name):
    write_images(root, IMAGES)
    (root / name).write_text(FILES[name], "utf-8")
    (root / "labels.txt").write_text("\n".join(NAMES), "utf-8")
    assert guessed(root)[0].labels == TRUTH


def test_an_index_list_may_have_no_tags_a_number_in_a_path_and_its_pairs_far_down(root):
    write_images(root, ["a 2.png", "b.png", "c.png"])
    (root / "l.txt").write_text("b.png 1\n" * 300 + "a 2.png 0 1\n" * 2 + "c.png\n")
    result = packed(root, labels="l.txt")
    assert (result.labels["a 2.png"], result.labels["c.png"]) == (
        {"0": 1, "1": 1},
        {"0": 0, "1": 0},
    )


def test_a_comma_list_of_one_width_holds_attributes_whatever_its_numbers(root):
    write_images(root, IMAGES[:2])
    (root / "l.txt").write_text("0.png\t0,2,1\n1.png\t1,3,0\n")
    result = packed(root, labels="l.txt", kinds={"attribute_1": "values"})
    assert result.column("attribute_1") == ["2", "3"]


def test_splits_that_share_file_names_have_no_several_labels(root):
    write_images(root, [f"{split}/{n}.png" for split in ("train", "test") for n in (1, 2)])
    (root / "t.csv").write_text("id,label,split\n1,a,train\n2,b,train\n1,b,test\n2,a,test\n")
    assert guessed(root)[0].column("label") == list("abba")


@given(st.lists(st.text("ab \"',;\\é猫[", min_size=1).map(lambda t: f"x{t}x"), max_size=4))
def test_any_printed_list_gives_its_items_back(items):
    for printed in (json.dumps(items), str(items), json.dumps(items, ensure_ascii=False)):
        assert tags.items_in(tags.cell_text(printed)) == [" ".join(i.split()) for i in items]


def test_names_of_several_words_stay_classes_with_no_alarm(root):
    names = ["hot dog", "dog", "Sports Shoes", "Casual Shoes", "T-shirt/top", "tench, Tinca"] * 2
    write_columns(root, {"label": names})
    result, _ = guessed(root)
    assert (result.column("label"), result.found("doubtful_column")) == (names, [])


def test_a_choice_of_two_words_stays_whole_beside_lists(root):
    result = packed_columns(root, {"worn": ["long coat", '{"choices": ["long coat", "hat"]}']})
    assert result.column("long coat") == [1, 1]


def test_one_hot_columns_are_one_class_and_a_row_with_two_is_bad(root):
    columns = {name: [float(n % 3 == k) for n in range(9)] for k, name in enumerate("abc")}
    write_columns(root, columns)
    assert guessed(root)[0].column("label") == list("abc" * 3)
    assert "data.label" in packed_columns(root, columns).found("doubtful_column", "detail")[0]
    columns["a"][:4] = ["", 1, 0, 0]
    columns["b"][0] = columns["c"][0] = ""
    result = packed_columns(root, columns, label=list("abc"), bad_rows="skip")
    assert (result.found("bad_label"), result.column("label")[0]) == (["1.png", "3.png"], None)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [(['["a"]', '["b"]'], ["a", "b"]), (["[0, 0, 1]", "[1, 0, 0]"], ["2", "0"])],
)
def test_a_list_that_holds_one_label_is_a_class(root, cells, classes):
    write_columns(root, {"label": cells})
    assert guessed(root)[0].column("label") == classes


def test_a_blank_beside_ticks_is_no_unless_the_kind_says_otherwise(root):
    columns = {"hat": [1, "", "NA"], "bag": [1, 0, ""]}
    result = packed_columns(root, columns)
    assert (result.column("hat"), result.column("bag")) == ([1, 0, None], [1, 0, None])
    assert packed_columns(root, columns, kinds={"hat": "binary"}).column("hat") == [1, None, None]


def test_boxes_and_short_vectors_are_not_taken_for_tags(root):
    boxes = json.dumps([{"x": 3.5, "rectanglelabels": ["hat"]}])
    with pytest.raises(UserError, match=r"more than a list of labels.*data\.reader"):
        packed_columns(root, {"worn": [boxes, "hat"]})
    with pytest.raises(UserError, match=r"'\[1, 0\]' in 'worn' is not 3 times"):
        packed_columns(root, {"worn": ["[1, 0, 0]", "[0, 0, 1]", "[1, 0]"]})


def test_data_unknown_names_the_words_that_mean_unknown(root):
    result = packed_columns(root, {"label": ["NA", "0", "1"], "hat": [1, 0, -1]}, unknown=[0])
    assert (result.column("label"), result.column("hat")) == (["NA", None, "1"], [1, None, None])
