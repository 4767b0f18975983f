"""Each column beside the constant answer, and one answer for each group."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
from trainer.core.labels import Attribute, LabelSpace

HAT_AND_BAG = LabelSpace((), (Attribute("hat"), Attribute("bag")))


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def details():
    return json.loads(Path("artifacts/eval/details.json").read_bytes())


def test_a_column_that_learned_nothing_is_named_last_with_its_positive_groups(capsys):
    hat, bag = [1, 1, 0, 0, 0, 0, 1, 1, 1, 0], [1, 1, 1, 1, 0, 0, 1, 0, 0, -1]
    logits = np.array([[-1] * 10, [1] * 7 + [-1] * 3], np.float32).T
    labels, splits = np.array([[-1] * 10, hat, bag], np.int32).T, [0] * 6 + [2] * 4
    groups = [0, 0, 1, 1, 2, 2, 3, 4, 5, 6]
    test = evaluate(HAT_AND_BAG, labels, logits, splits, groups=groups, resamples=100)["test"]
    assert test["columns"] == {
        "hat": {"acc": 25, "baseline": 25},
        "bag": {"acc": 100, "baseline": 33.3333},
    }
    assert [test["column_acc"], test["column_baseline"]] == pytest.approx([62.5, 29.167], abs=1e-3)
    assert "pooled" not in test
    assert capsys.readouterr().out.endswith(
        "1 of 2 columns:\n  hat: 25.00 against 25.00; positives in train: 2, from 1 of its groups\n"
    )


def test_past_100_columns_they_stand_in_the_details_alone():
    space = LabelSpace((), tuple(Attribute(f"tag{i}") for i in range(101)))
    labels = made_labels(space, 20, rng := np.random.default_rng(0), unknown=0)
    scores = evaluate(space, labels, made_logits(space, labels, rng), [0, 2] * 10, resamples=100)
    assert "columns" not in scores["test"]
    assert len(details()["splits"]["test"]["columns"]) == 101


def test_pooled_scores_are_those_of_the_mean_logits_of_groups_whose_labels_agree():
    rng, groups = np.random.default_rng(0), np.arange(60).repeat(3)
    people = made_labels(MIXED, 60, rng, unknown=0)
    labels, splits = people[groups], np.where(groups < 10, 0, 2)
    labels[-1, 1] = 1 - labels[-1, 1]  # the last group disagrees
    labels[-4, 1] = -1  # and the one before it does not
    logits = made_logits(MIXED, labels, rng, skill=1)
    pooled = evaluate(MIXED, labels, logits, splits, groups=groups, resamples=100)["test"]["pooled"]
    assert details()["splits"]["test"]["pooled"]["images"] == 49 * 3
    means = logits.reshape(60, 3, -1).mean(axis=1)
    alone = evaluate(MIXED, people[:-1], means[:-1], splits[:-3:3], resamples=100)["test"]
    assert pooled.pop("columns") == alone.pop("columns")
    assert pooled == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize(("frames", "expected"), [("independent", 0.25), ("copies", 1)])
def test_the_pooled_temperature_says_how_much_more_frames_tell(frames, expected):
    rng, groups = np.random.default_rng(0), np.arange(600).repeat(4)
    labels = made_labels(HAT_AND_BAG, 600, rng, unknown=0)[groups]
    logits = made_logits(HAT_AND_BAG, labels, rng, skill=1)
    logits = logits[::4][groups] if frames == "copies" else logits
    params = {"temperature": "tuned", "resamples": 100}
    evaluate(HAT_AND_BAG, labels, logits, np.where(groups < 5, 0, 1), groups=groups, **params)
    found = details()["decisions"]["pooled_temperature"]
    assert found == {"binary": pytest.approx(expected, rel=0.2)}
