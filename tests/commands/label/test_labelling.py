import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

from tests.support.curated import write_corrections
from tests.support.projects import commit, run
from trainer.commands.label.learner import Head, learning_curve, typical
from trainer.commands.label.pool import unit_length
from trainer.commands.params_check import checked_params
from trainer.commands.review import review
from trainer.core import paths
from trainer.core.errors import UserError
from trainer.ingest.prepare import prepare


def play(project, labeller, count, **view):
    asked = []
    for _ in range(count):
        asked.append(photo := labeller.next(**view))
        labeller.send("label", [photo], project.truth(photo["name"]), **view)
    return asked


def test_a_folder_with_no_labels_reaches_the_pack_in_the_splits_that_were_drawn(project):
    labeller = project.labeller()
    asked = play(project, labeller, 30)
    held = [photo for photo in asked if photo["split"] != "train"]
    assert {project.truth(photo["name"]) for photo in asked[:10]} == {"red", "green", "blue"}
    assert len(held) == 9 and not any(photo["suggested"] for photo in held)
    assert all(p["suggested"] == project.truth(p["name"]) for p in asked[20:] if p not in held)
    labeller.send()
    score = labeller.send()["score"]["points"][-1]
    assert (score["labels"], score["accuracy"]) == (21, 100) and 65 < score["low"] < 75
    packed = project.prepared()
    labels = {name: row["label"] for name, row in packed.labels.items() if row["label"]}
    assert labels == {photo["name"]: project.truth(photo["name"]) for photo in asked}
    assert all(packed.splits[photo["name"]] == photo["split"] for photo in asked)
    assert packed.pack.unlabelled == 60 and set(packed.pack.names[:30]) == set(labels)


def test_the_draw_depends_on_no_label_and_the_grid_holds_no_val_or_test_photo(project):
    labeller = project.labeller()
    held = labeller.send(mode="held", count=100)["photos"]
    play(project, labeller, 10)
    assert len(held) == 27 and project.labeller("b").send(mode="held", count=100)["photos"] == held
    labeller.send()
    grid = labeller.send(mode="grid", of="red", count=8)["photos"]
    assert {(project.truth(p["name"]), p["split"]) for p in grid} == {("red", "train")}
    last = labeller.send("label", grid, "red")["last"]
    assert len(project.lines()) == 18
    project.labeller().send("undo", value=last["time"])  # after a restart
    assert len(project.lines()) == 10


def test_colleagues_files_merge_in_git_and_a_disagreement_is_asked_again(project):
    run(".", "git", "init", "-q")
    Path(".gitignore").write_text("runs\n")
    commit(".")
    run(".", "git", "tag", "start")
    for branch, name, second in (("x", "a", "green"), ("y", "b", "red"), ("z", "a", "green")):
        run(".", "git", "checkout", "-qb", branch, "start")
        labeller = project.labeller(name)
        labeller.decide("0.png", "blue")
        labeller.decide("1.png", second)
        labeller.decide("2.png", "red")
        commit(".")
    for branch in "xy":
        run(".", "git", "merge", "-q", "--no-edit", branch)
    packed = project.prepared()
    assert (packed.labels["0.png"]["label"], packed.labels["1.png"]["label"]) == ("blue", None)
    assert packed.found("disputed_label") == ["1.png"] and not packed.found("stale_correction")
    photo = labeller.next()  # the server has been running through the merge
    assert (photo["name"], photo["state"]) == ("1.png", "disputed")
    assert ["b", "red"] in photo["answers"] and ["a", "green"] in photo["answers"]
    labeller.send("label", [photo], "green")
    assert project.prepared().labels["1.png"]["label"] == "green"
    assert ("1.png", "label", "red") in project.lines("b")


def test_a_label_that_the_data_changes_later_is_disputed(project):
    project.mislabel({0})
    project.labeller().decide("0.png", "red")
    assert project.prepared().labels["0.png"]["label"] == "red"
    write_corrections(Path("photos"), "0.png,label,green,blue")
    assert project.prepared().found("disputed_label") == ["0.png"]


def test_a_column_coded_1_and_2_keeps_its_coding_in_curation(project):
    rows = (f"{n}.png,{1 + n % 2}\n" for n in range(90))
    Path("photos/t.csv").write_text("image,hat\n" + "".join(rows))
    project.set(labels="t.csv", classes=None, label=None, attributes=["hat"])
    write_corrections(Path("photos"), "1.png,hat,2,1")
    project.labeller().decide("0.png", "yes")
    assert project.lines() == [("0.png", "hat", "2")]
    assert [project.prepared().labels[f"{n}.png"]["hat"] for n in (0, 1)] == [1, 0]


def test_a_merged_name_never_comes_back(project):
    write_corrections(Path("photos"), ",label,navy,blue")
    Path("curation/labels").mkdir()
    Path("curation/labels/b.csv").write_text("image;column;value\n0.png;label;Navy\n1;label;lime")
    labeller = project.labeller()
    labeller.send("rename", old="lime", value="green")
    labeller.send("rename", old="red", value="scarlet")
    labeller.send("add", value="grey")
    assert "there already, as 'green'" in labeller.send("add", value="lime")["detail"]
    values = labeller.decide("2.png", "red")["values"]
    assert values == [["blue", 1], ["green", 1], ["scarlet", 1], ["grey", 0]]
    assert project.prepared().pack.space.classes == ("blue", "green", "scarlet")


def test_declared_attributes_are_labelled_column_by_column(project):
    project.set(values={"hat": [], "size": ["S", "L"]})
    labeller = project.labeller()
    photo = labeller.next()
    for column, value in (("hat", "1"), ("size", "L"), ("label", "")):
        labeller.send("label", [photo], value, column=column)
    assert project.prepared().labels[photo["name"]] == {"label": None, "hat": 1, "size": "L"}
    assert labeller.next()["name"] != photo["name"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("image,column,value,version\n0.png,label,red,2", "line 2 has format version 2"),
        ("image,column,value\n0.png,,red", "line 2: its column is blank"),
        ("image,column,value\n0.png,labell,red", "line 2: there is no column 'labell'"),
        ("image,column,value,split\n0.png,label,red,dev", "line 2: the split is 'dev'"),
        ("image,label\n0.png,red", "has no column 'column'"),
    ],
)
def test_a_faulty_file_is_named(project, text, words):
    Path("curation/labels").mkdir(parents=True)
    Path("curation/labels/a.csv").write_text(text)
    with pytest.raises(UserError, match=rf"a\.csv.*{words}"):
        project.prepared()


def test_only_its_own_page_gets_in_and_only_photos_get_out(project):
    Path("photos/broken.png").write_text("not a photo")
    client = project.labeller().client
    answer = {"view": {}, "action": "label", "photos": [{"photo": 0}], "value": "red"}
    for headers in ({"Authorization": ""}, {"Origin": "http://a.test"}, {"Host": "a.test"}):
        assert client.post("/answer", json=answer, headers=headers).status_code in (401, 403)
    assert client.post("/answer", json=answer | {"value": "pink"}).status_code == 409
    assert project.lines() == []
    assert client.get("/photos/0").content.startswith(b"\x89PNG")
    assert not any(client.get(f"/photos/{n}").is_success for n in (90, 91, -1, "..%2Fparams.yaml"))


def test_a_changed_photo_is_packed_again(project):
    before = project.session().pool.image(0)
    shutil.copy("photos/1.png", "photos/0.png")
    assert (project.session().pool.image(0) != before).any()


@pytest.mark.slow
def test_review_ranks_by_a_backbone_and_leaves_out_what_the_page_kept(project, trial):
    project.mislabel({0, 1})
    project.labeller().decide("0.png", "green")
    shutil.copytree(trial().run().folder / "model", "data/weights/own")
    prepare(checked_params().data, paths.DATA, paths.DATA_METRICS, Path("curation"))
    said = CliRunner().invoke(review, ["--pretrained=data/weights/own", "--size=14"]).output
    assert "frozen features of data/weights/own at 14 x 14" in said and "checked: 1." in said
    rows = list(csv.DictReader(Path("review/suspects.csv").read_text().splitlines()))
    assert rows[0]["image"] == "1.png" and len(rows) == 89


def blobs(count=300, classes=3, noise=2.0):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    points = rng.normal(size=(classes, 20))[labels] + noise * rng.normal(size=(count, 20))
    return unit_length(np.float32(points)), labels


def test_the_head_is_scikit_learns_logistic_regression():
    features, labels = blobs()
    best, margins = Head.fit(features, 2 * labels).answers(features)
    peer = LogisticRegression(C=1 / 0.03, max_iter=500).fit(features, labels)
    chances = np.sort(peer.predict_proba(features))
    assert (best == 2 * peer.predict(features)).mean() > 0.98
    np.testing.assert_allclose(margins, chances[:, -1] - chances[:, -2], atol=0.06)


def test_the_first_batch_covers_the_clusters_that_have_no_label():
    (features, labels), rows = blobs(600, 12, noise=0.2), np.arange(600)
    batch = typical(features, rows[2:], rows[:2], np.random.default_rng(0))
    assert len(set(labels[batch]) - {0, 1}) >= 9


@pytest.mark.parametrize(
    ("train", "held", "helps"), [(12, 1000, "yes"), (2000, 1000, "no"), (2000, 8, "unclear")]
)
def test_whether_more_labels_help_follows_the_curve(train, held, helps):
    (features, labels), rows = blobs(3000, 10, noise=1.0), np.arange(3000)
    head = Head.fit(features[:train], labels[:train])
    assert (
        learning_curve(features, labels, rows[:train], rows[-held:], head)["gain"]["helps"] == helps
    )
