import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from tests.support.curated import write_corrections
from tests.support.made_project import write_pack
from trainer.commands.review import apply_decisions
from trainer.commands.review.job import choose_backbone, write_review
from trainer.commands.review.suspects import Discriminants, cross_validate, make_folds, standardised
from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.models.config import ModelParams
from trainer.report.rendering import nearest


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blobs(truth, seed=0):
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(truth.max() + 1, 12))
    return (centres[truth] + rng.normal(size=(len(truth), 12))).astype(np.float32)


def suspects(space, labels, features, tmp_path, checked=None, **options):
    pack = write_pack(space, np.int32(labels), np.arange(len(labels)) % 3, **options)
    said = write_review(pack, features, tmp_path / "review", checked or {}, {})
    with (tmp_path / "review/suspects.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file)), "\n".join(said)


def test_the_changed_cells_of_every_split_and_column_come_first(tmp_path):
    truth = np.random.default_rng(1).integers([4, 2, 3], size=(300, 3))
    features = np.hstack([blobs(column, seed) for seed, column in enumerate(truth.T)])
    labels, wrong = truth.copy(), {(row, row // 3 % 3) for row in range(18)}
    for row, column in wrong:
        labels[row, column] = (truth[row, column] + 1) % (4, 2, 3)[column]
    labels[100:120, 2] = -1
    space = LabelSpace(tuple("abcd"), (Attribute("hat"), Attribute("size", tuple("SML"))))
    rows, said = suspects(space, labels, features, tmp_path)
    names, words = ("label", "hat", "size"), ("abcd", "01", "SML")
    assert list(rows[0]) == ["image", "split", "column", "given", "suggested", "score", "flagged"]
    assert {tuple(row.values())[:5] for row in rows[:18]} == {
        (
            f"{r}.jpg",
            ("train", "val", "test")[r % 3],
            names[c],
            *(words[c][x[r, c]] for x in (labels, truth)),
        )
        for r, c in wrong
    }
    assert [row["flagged"] for row in rows] == ["1"] * 18 + ["0"] * (880 - 18)
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert "flatters that model" in said and "look like one" not in said


def test_each_head_is_the_discriminant_of_the_other_folds():
    labels = np.arange(90) % 3
    features, folds = standardised(blobs(labels)), np.arange(90) // 18
    scores = Discriminants(features, labels, folds).scores(features, folds)
    x, y = features[18:], labels[18:]
    means = np.stack([x[y == k].mean(axis=0) for k in range(3)])
    inverse = np.linalg.inv(np.cov((x - means[y]).T, bias=True) + 0.5 * np.eye(12))
    apart = features[:18, None] - means
    expected = -0.5 * np.einsum("nki,ij,nkj->nk", apart, inverse, apart)
    np.testing.assert_allclose(np.diff(scores[:18]), np.diff(expected), atol=1e-3)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 15)), min_size=1, max_size=40))
def test_a_cluster_shares_a_fold_and_any_labels_get_finite_scores(rows):
    labels, clusters = np.array(rows).T
    folds = make_folds(labels, clusters)
    assert all(len(set(folds[clusters == cluster])) == 1 for cluster in clusters)
    fit = cross_validate(standardised(blobs(labels)), labels, clusters)
    assert fit.judged.tolist() == [
        (folds[labels == y] != f).any() for y, f in zip(labels, folds, strict=True)
    ]
    assert np.isfinite(fit.log_given).all() and set(fit.suggested) <= set(labels)


def test_a_group_cannot_vouch_for_itself_and_a_lone_label_is_not_flagged(tmp_path):
    truth = np.arange(121) % 2
    features = np.c_[blobs(truth), np.zeros((121, 60), np.float32)]
    labels, group = np.c_[truth], np.arange(0, 30, 2)
    labels[group], features[group, 12:], labels[120] = 1, 1, 2
    groups = np.where(np.isin(np.arange(121), group), 0, -1)
    rows, said = suspects(LabelSpace(tuple("abc")), labels, features, tmp_path, groups=groups)
    assert {row["image"] for row in rows[:15]} == {f"{n}.jpg" for n in group}
    assert [row["flagged"] for row in rows if row["given"] == "c"] == ["0"] and "label: 1." in said


def test_one_kind_of_image_under_two_names_is_named(tmp_path):
    truth = np.arange(400) % 4
    labels = np.where((truth == 1) & (np.arange(400) < 120), 4, truth)
    _, said = suspects(LabelSpace(tuple("abcde")), np.c_[labels], blobs(truth), tmp_path)
    assert "These look like one: e and b (label)." in said


def test_a_rare_label_that_is_only_taken_for_the_commonest_is_no_second_name(tmp_path):
    truth = np.repeat([0, 1, 2, 3], [500, 25, 25, 25])  # as colours that the features barely see
    features = np.random.default_rng(0).normal(size=(575, 12)).astype(np.float32)
    features[np.arange(575), truth] += 1.5
    rows, said = suspects(LabelSpace(tuple("abcd")), np.c_[truth], features, tmp_path)
    assert sum(row["given"] != "a" == row["suggested"] for row in rows) > 30
    assert "look like one" not in said


def test_a_checked_label_is_not_ranked_again(tmp_path):
    truth = np.arange(60) % 2
    labels = np.c_[np.where(np.arange(60) < 2, 1 - truth, truth)]
    checked = {"label": {"0.jpg"}}
    rows, said = suspects(LabelSpace(("a", "b")), labels, blobs(truth), tmp_path, checked)
    assert [row["image"] for row in rows if row["flagged"] == "1"] == ["1.jpg"]
    assert len(rows) == 59 and "already checked: 1." in said


def test_similar_photos_are_those_of_scikit_learn():
    features = blobs(np.arange(150) % 3)
    queries, pool = features[:70], features[70:]
    distances, expected = NearestNeighbors(metric="cosine").fit(pool).kneighbors(queries, 5)
    positions, cosines = nearest(queries, pool, 5)
    assert positions.tolist() == expected.tolist()
    np.testing.assert_allclose(cosines, 1 - distances, atol=1e-5)
    assert nearest(queries, pool[:2], 5)[0].shape == (70, 2)


def test_the_backbone_is_pretrained_whatever_the_project_trains():
    pack = write_pack(LabelSpace(("a",)), np.zeros((2, 1), np.int32), 0)
    probe = ModelParams(type="auto", pretrained="a/b", freeze=True, image_size=[98, 98])
    assert choose_backbone(ModelParams(), pack, None, None).pretrained == "facebook/dinov2-small"
    assert choose_backbone(probe, pack, None, 98) == probe
    larger = choose_backbone(probe, pack, None, 168)
    assert (larger.pretrained, larger.image_size) == ("a/b", [168, 168])
    with pytest.raises(UserError, match=r"^--pretrained: .*'resnet' is neither"):
        choose_backbone(probe, pack, "resnet", None)


def test_decisions_merge_once_and_never_overwrite_an_earlier_one(tmp_path):
    corrections = tmp_path / "corrections.csv"
    corrections.write_text("image,column,old,new,why\n,label,x,y,same\n1.jpg,label,a,b,sure\n")

    def applied(*lines):
        _, refused = apply_decisions(write_corrections(tmp_path / "data", *lines), corrections)
        return corrections.read_text().splitlines()[2:], refused

    decisions = ("1.jpg,label,b,c", "2.jpg,label,a,x", "3.jpg,,,", "4.jpg,label,a,a")
    merged = ["1.jpg,label,a,b,sure", "1.jpg,label,b,c,", "2.jpg,label,a,y,", "3.jpg,,,,"]
    merged.append("4.jpg,label,a,a,")
    assert applied(*decisions) == applied(*decisions) == (merged, [])
    lines, refused = applied("1.jpg,label,b,d", "2.jpg,label,a,a", "4.jpg,label,a,b")
    assert lines == merged and len(refused) == 3
    assert "line 2 says 'd'" in refused[0] and "line 4 'c'" in refused[0]
    with pytest.raises(UserError, match="line 3: its column is blank"):
        applied("5.jpg,label,a,b", "6.jpg,,a,b")
    assert corrections.read_text().splitlines()[2:] == merged
