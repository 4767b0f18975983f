"""Where labels can be read in two ways, prepare reads them right or stops and asks."""

import shutil

import pytest

from tests.support.made_data import guessed, packed, packed_columns, write_columns, write_images
from trainer.commands.init.guess import guess_data
from trainer.core.errors import UserError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    "labels",
    [
        ["EU", "AS", "NA"],
        ["EMEA", "APAC", "EMEA", "NA"],
        ["Mg", "K", "Na"],
        ["0", "1", "-1"],
        ["defect", "scratch", "null"] * 3,
    ],
    ids=lambda labels: labels[-1],
)
def test_an_unknown_word_that_could_be_a_class_stops_and_either_answer_holds(root, labels):
    word = labels[-1]
    with pytest.raises(
        UserError, match=rf"(?s)'{word}'.*data\.unknown: \[\].*data\.unknown: \[.+\]"
    ):
        packed_columns(root, {"label": labels})
    assert any("data.unknown" in note for note in guess_data(root).notes)
    assert packed_columns(root, {"label": labels}, unknown=[]).column("label") == labels
    assert packed_columns(root, {"label": labels}, unknown=[word]).column("label")[-1] is None


@pytest.mark.parametrize("word", ["", "NA", "nan", "?", "#N/A", "-1"])
def test_a_rare_unknown_word_unlike_the_classes_needs_no_answer(root, word):
    labels = ["cat", "dog"] * 3
    assert packed_columns(root, {"label": [*labels, word]}).column("label") == [*labels, None]


def test_an_attribute_is_asked_about_only_where_the_word_is_like_its_values(root):
    with pytest.raises(UserError, match=r"'NA'.*'region'"):
        packed_columns(root, {"region": ["EU", "AS", "NA"]})
    result = packed_columns(root, {"sex": ["F", "M", "NA"], "size": [0, 2, -1]})
    assert result.labels["2.png"] == {"sex": None, "size": None}


def test_spellings_that_differ_in_punctuation_are_one_label(root):
    apart = ["A", "A-", "1.5", "15"]
    columns = {"label": ["Red", "Red", "Red.", "navy blue", "navy blue", "Navy_Blue", *apart]}
    assert packed_columns(root, columns).column("label") == ["Red"] * 3 + ["navy blue"] * 3 + apart
    assert packed_columns(root, columns, match_case=True).column("label") == columns["label"]


def test_an_alphabet_in_both_cases_is_not_merged_unasked(root):
    columns = {"label": "abcdeABCDE"}
    with pytest.raises(UserError, match=r"data\.match_case"):
        packed_columns(root, columns)
    assert packed_columns(root, columns, match_case=True).column("label") == [*"abcdeABCDE"]


@pytest.mark.parametrize("mark", [" ", "+", ", "])
def test_classes_that_look_like_joined_tags_stop_until_their_kind_is_given(root, mark):
    columns = {"label": ["hat", "bag", f"hat{mark}bag"]}
    with pytest.raises(UserError, match=r"(?s){label: tags}.*{label: values}"):
        packed_columns(root, columns)
    result = packed_columns(root, columns, kinds={"label": "values"})
    assert result.column("label") == columns["label"]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [(["[0.9, 0.1]", "[0.2, 0.8]"], "tags"), ([f"item{n}" for n in range(22)], "values")],
)
def test_scores_and_ids_are_not_learnt_until_their_kind_is_given(root, cells, kind):
    with pytest.raises(UserError, match=rf"data\.kinds: {{worn: {kind}}}"):
        packed_columns(root, {"worn": cells})
    assert packed_columns(root, {"worn": cells}, kinds={"worn": kind}).pack.space.attributes


def test_roboflows_unlabeled_column_is_no_class(root):
    write_columns(root, {"Unlabeled": [0, 0, 1], "cat": [1, 0, 0], "dog": [0, 1, 0]})
    assert guessed(root)[0].column("label") == ["cat", "dog", None]
    listed = packed(root, labels="t.csv", label=["Unlabeled", "cat", "dog"])
    assert listed.column("label") == ["cat", "dog", None]
    several = packed(root, labels="t.csv", label=None, attributes="all")
    assert several.labels["2.png"] == {"cat": None, "dog": None}


def test_a_folder_of_unlabelled_photos_is_no_class(root):
    write_images(root, ["Unlabeled/1.png", "cat/1.png", "dog/1.png"])
    assert packed(root).column("label") == [None, "cat", "dog"]
    write_images(root, ["test/1.png"], 5)
    with pytest.raises(UserError, match=r"'test'.*data\.unlabelled"):
        packed(root)


def test_photos_that_are_sorted_into_several_classes_each_stop(root):
    write_images(root, [f"{kind}/{kind}{n}.png" for kind in "ab" for n in range(12)])
    for n in range(10):
        shutil.copy(root / f"a/a{n}.png", root / "b")
    with pytest.raises(UserError, match=r"(?s)10 of 34 images.*data\.duplicates: drop"):
        packed(root)
    assert len(packed(root, duplicates="drop").pack.names) == 14
