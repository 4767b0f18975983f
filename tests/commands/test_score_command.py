import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from trainer.commands.main import main
from trainer.commands.score import pair_images
from trainer.core.errors import UserError


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def scored(labels, predictions, *options):
        Path("labels.csv").write_text(labels.replace(" ", "\n"), "utf-8")
        Path("given.csv").write_text(predictions.replace(" ", "\n"), "utf-8")
        args = ["score", "labels.csv", "given.csv", *options]
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        return result.stderr if result.exit_code else json.loads(result.stdout)

    return scored


@pytest.mark.parametrize(
    "labels",
    [
        "image,x,y,z a,1,0,1 b,1,1,0 c,0,1,0 d,0,0,0",
        "image,z,X,y a,yes,yes,no b,no,yes,yes c,no,no,yes d,no,no,no",
        "image,tags a,x|z b,x|y c,y d,",
    ],
)
def test_the_worked_example_in_any_row_and_column_order(run, labels):
    given = "image,z,x,y d,.27,.05,.12 c,.73,.27,.88 b,.12,.55,.73 a,.57,.88,.27"
    wanted = {"n": 4, "ma": 94.4444, "attr_accuracy": 87.5, "attr_f1_strict": 68.1818}
    assert run(labels, given).items() >= wanted.items()
    assert run(labels, given, "--threshold", "0.9")["ma"] == 50


def test_unknown_cells_and_other_splits_count_nowhere(run):
    labels = "image,hat,split a,1,test b,0,test c,-1,test d,,test e,0,train"
    scores = run(labels, "image,hat a,.9 b,.1 c,.9 d,.1 e,.9")
    assert (scores["n"], scores["ma"], scores["attr_precision_strict"]) == (4, 100, 50)


def test_chosen_names_are_scored_and_a_class_never_predicted_is_a_miss(run):
    labels = "id,kind,colour 1,cat,Red 2,dog,Red 3,eel,Blue 4,fox,Blue"
    given = "image,label,colour p/1.jpg,Cat,Red p/2.jpg,dog,Blue p/3.jpg,gnu,Blue p/4.jpg,hen,Blue"
    scores = run(labels, given, "--image", "id", "--label", "kind")
    assert (scores["acc1"], scores["ma"]) == (50, 75)
    assert "acc5" not in scores


def test_probabilities_under_a_yes_no_label_are_not_taken_for_class_names(run):
    assert run("image,label a,1 b,0 c,1", "image,label a,1.0 b,0.2 c,0.7")["ma"] == 100
    assert run("image,label a,7.5 b,8", "image,label a,7.5 b,7.5")["acc1"] == 50


def test_minus_one_is_never_guessed(run):
    tables = "image,hat a,1 b,-1", "image,hat a,.9 b,.1"
    assert "--minus-one" in run(*tables)
    assert run(*tables, "--minus-one", "absent")["ma"] == 100


def test_a_missing_prediction_stops_unless_it_is_allowed(run):
    tables = "image,hat a,1 b,0 c,1", "image,hat a,.9 b,.1"
    assert "1 of 3 images have no prediction: c" in run(*tables)
    assert run(*tables, "--skip-missing")["n"] == 2


@pytest.mark.parametrize(
    ("labels", "given", "message"),
    [
        ("image,hat a,1 b,0", "image,hat a,2.5 b,-1", "given.csv line 2: '2.5' under 'hat'"),
        ("image,hat a,1 b,0", "image,hat a,.5 b,nan", "line 3"),
        ("image,hat a,1 b,0", "image,hat a,.5 b,", "line 3"),
        ("image,hat a,1 b,maybe", "image,hat a,.9 b,.1", "labels.csv line 3: 'maybe'"),
        ("image,hat a,1 b,0", "image,hat a,.9 a,.2 b,.1", "fits 2 predictions"),
        ("image,hat a,1 b,0", "image,cap a,.9 b,.1", "Nothing can be scored"),
        ("image,hat a,1 b,0", "image,hat c,.9 d,.1", "share no image"),
        ("image,label a,cat b,dog", "image,label a,cat b,", "line 3: the prediction for"),
        ("image,label a,0 b,1", "image,label a,cat b,dog", "Use the same names"),
    ],
)
def test_tables_that_would_be_misread_are_refused(run, labels, given, message):
    assert message in run(labels, given)


PATHS = [f"{folder}/{name}" for folder in ("a", "b", "ba") for name in ("1", "11", "1.1", "a")]
NAMES = st.lists(st.sampled_from(PATHS), min_size=1, unique=True)


@given(
    NAMES, st.sampled_from(["", "./", "/data/x/", "..\\"]), st.sampled_from(["", ".jpg"]), st.data()
)
def test_each_label_finds_its_own_prediction_wherever_predict_ran(names, folder, suffix, data):
    order = data.draw(st.permutations(names))
    pairs = pair_images([name + suffix for name in names], [f"{folder}{n}.jpg" for n in order])
    assert [order[position] for position in pairs] == names


def test_an_ambiguous_pair_is_refused():
    with pytest.raises(UserError, match="fits 2 predictions"):
        pair_images(["1"], ["cat/1.jpg", "dog/1.jpg"])
    with pytest.raises(UserError, match="fits both"):
        pair_images(["cat/1.jpg", "dog/1.jpg"], ["1.jpg"])
    assert pair_images(["cat/1.jpg", "2.jpg"], ["dog/1.jpg", "12.jpg"]) == [None, None]


@pytest.mark.parametrize(
    "labels",
    [
        'image,y a,"[1,0,1]" b,"[1,1,0]" c,"[0,1,0]" d,"[0,0,0]"',
        "image,y_0,y_1,y_2 a,x,,x b,x,x, c,,x, d,,,",
        "image,worn /data/upload/1/a,['y_0'\t'y_2'] s3://b/b,y_0|y_1 c,y_1 d,[]",
    ],
)
def test_vectors_ticks_and_lists_score_as_plain_columns(run, labels):
    given = "image,y_2,y_0,y_1 d,.27,.05,.12 c,.73,.27,.88 b,.12,.55,.73 a,.57,.88,.27"
    assert run(labels, given)["ma"] == 94.4444


def test_tags_between_weak_marks_are_scored(run):
    assert run("image,worn a,x+y b,x c,y", "image,x,y a,.9,.9 b,.9,.1 c,.1,.2")["ma"] == 87.5


def test_one_hot_columns_and_a_class_called_minus_one_are_scored(run):
    given = "image,label=-1,label=1 a,.9,.1 b,.8,.2 c,.3,.7"
    assert run("image,label a,-1 b,1 c,1", given)["acc1"] == 66.6667
    assert run("image,-1,1 a,1,0 b,0,1 c,0,1", given, "--label", "-1,1")["acc1"] == 66.6667


def test_a_class_called_na_counts_where_the_predictions_name_it(run):
    labels = "image,label a,EU b,NA c,NA d,"
    assert run(labels, "image,label a,EU b,NA c,EU d,EU")["acc1"] == 66.6667
    assert run(labels, "image,label a,EU b,EU c,EU d,EU")["acc1"] == 100


def test_a_photo_that_predict_could_not_read_has_no_prediction(run):
    given = "image,label,confidence,attributes,error a,cat,.9,, b,,,,damaged c,cat,.8,,"
    tables = "image,label a,cat b,dog c,dog", given
    assert "1 of 3 images have no prediction: b" in run(*tables)
    assert run(*tables, "--skip-missing").items() >= {"n": 2, "acc1": 50}.items()


def test_a_slip_in_another_split_does_not_stop_it(run):
    labels = "image,hat,split a,1,test b,0,test c,maybe,train"
    assert run(labels, "image,hat a,.9 b,.1")["ma"] == 100


def test_labels_in_another_encoding_name_the_option_that_reads_them(run):
    run("", "image,label a,Café b,tea")
    Path("western.csv").write_bytes("image,label\na,Café\nb,Café\n".encode("cp1252"))
    args = ["score", "western.csv", "given.csv"]
    assert "--encoding" in CliRunner().invoke(main, args).stderr
    assert '"acc1": 50' in CliRunner().invoke(main, [*args, "--encoding", "cp1252"]).stdout


def test_spellings_that_prepare_merges_are_one_label(run):
    labels = "image,label,tags a,Red.,long_coat b,red,Long-coat c,navy_blue,hat"
    given = "image,label,long_coat a,Red,.9 b,Red,.8 c,Navy-Blue,.1"
    assert run(labels, given).items() >= {"acc1": 100, "ma": 100}.items()


def test_a_table_coded_one_and_two_scores_as_one_coded_zero_and_one(run):
    given = "image,x,y a,0.9,0.2 b,0.3,0.6 c,0.8,0.1"
    assert run("image,x,y a,2,1 b,1,1 c,1,1", given) == run("image,x,y a,1,0 b,0,0 c,0,0", given)
