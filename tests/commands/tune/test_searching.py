"""What `tune` tries and chooses, with made-up results and a made-up clock."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.commands.params_check import parse_params
from trainer.commands.project.params_text import overlay
from trainer.commands.project.recipes import find_recipe, recipe_values
from trainer.commands.tune.choice import LEFT_OUT, TEST, TRAIN, VAL, Trial, choose, folds, sample
from trainer.commands.tune.runner import StepFailed
from trainer.commands.tune.search import search
from trainer.commands.tune.space import Candidate
from trainer.commands.tune.trials import Trials
from trainer.core.errors import UserError
from trainer.core.labels import NO_GROUP, SPLITS, LabelSpace
from trainer.core.params import read_params
from trainer.core.paths import ROOT
from trainer.data.pack import INDEX

PARAMS = overlay(read_params(ROOT / "params.yaml"), recipe_values(find_recipe("probe")))


@pytest.fixture(autouse=True)
def a_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("trainer.commands.project.recipes.hub_commit", lambda name: "commit")


def made_pack(splits, groups=NO_GROUP, labels=0):
    index = np.zeros(len(splits), INDEX)
    index["split"], index["group"] = splits, groups
    return SimpleNamespace(
        index=index,
        labels=np.broadcast_to(labels, len(index))[:, None],
        space=LabelSpace(("a", "b")),
        rows=lambda split: np.flatnonzero(index["split"] == SPLITS.index(split)),
    )


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(-1, 1)), min_size=1, max_size=120))
def test_folds_keep_groups_whole_hold_each_label_out_once_and_leave_test_out(images):
    groups, labels = np.array(images).T
    pack = made_pack(groups % 3, groups, labels)
    usable = (groups % 3 != TEST) & (labels >= 0)
    if len(set(groups[usable])) < 8:
        with pytest.raises(UserError, match="needs 8 to choose on"):
            folds(pack)
        return
    each = np.array(folds(pack))
    assert ((each == VAL).sum(axis=0)[usable] == 1).all()
    for fold in each:
        assert np.array_equal(fold == LEFT_OUT, groups % 3 == TEST)
        assert not set(groups[fold == TRAIN]) & set(groups[fold == VAL])
        few = sample(pack, fold)
        assert ((few == fold) | (few == LEFT_OUT)).all()


def test_val_is_chosen_on_only_with_enough_images_and_groups():
    splits = np.repeat([TRAIN, VAL], [9000, 300])
    assert folds(made_pack(splits)) == []
    assert len(folds(made_pack(splits, np.arange(9300) // 30))) == 1  # which holds out enough


def made_trial(kind, ms, *levels):
    noise = np.random.default_rng(len(kind)).normal(0, 0.2, 400)  # an error of 0.014 in a gap
    seeds = [{"losses": level + noise - noise.mean()} for level in levels]
    return Trial(kind, Candidate(kind, kind, {}), ms, 0, seeds)


@pytest.mark.parametrize(
    ("trials", "winner"),
    [
        ([("probe", 90, 0.30), ("student", 5, 0.31)], "student"),
        ([("probe", 90, 0.30), ("student", 5, 0.35)], "probe"),
        ([("probe", 90, 0.20, 0.40), ("student", 5, 0.35)], "student"),  # the lead is luck
        ([("probe", 20, 0.31), ("finetune", 21, 0.30)], "finetune"),
        ([("start", 21, 0.31), ("finetune", 20, 0.30)], "start"),
    ],
)
def test_a_clear_lead_wins_and_else_the_quickest(trials, winner):
    assert choose([made_trial(*one) for one in trials], np.arange(400)).name == winner


class MadeRunner:
    """Dearer models are better, and a step takes as long as its model's work."""

    key = "key"

    def __init__(self, minutes, val=400, pace=1.0, failing=""):
        self.pack = made_pack(np.repeat([TRAIN, VAL, TEST], [2500, val, 700]))
        self.budget, self.spent, self.pace, self.failing = 60 * minutes, 0.0, pace, failing
        self.said, self.ran, self.splits, self.cached = [], {}, [], []
        self.say, self.quickened = self.said.append, lambda candidate: candidate

    @property
    def left(self):
        return self.budget - self.spent

    def an_image(self, candidate, size=None):
        model = overlay(PARAMS, candidate.values)["model"]
        if candidate.kind == "finetune":
            return self.an_image(candidate.parent)
        weight = {"facebook/dinov2-base": 4, "facebook/dinov2-small": 1}.get(
            model["pretrained"], 0.4
        )
        return self.pace * 1e-6 * weight * math.prod(size or model["image_size"])

    def step(self, candidate, seconds, allowed, held_out):
        params = parse_params(overlay(PARAMS, candidate.values), ROOT)
        self.spent += min(seconds, allowed)
        if seconds > allowed or params.model.pretrained == self.failing:
            raise StepFailed("made up")
        loss = 0.01 / (self.an_image(candidate) / self.pace) ** 0.5
        loss *= 0.8 if candidate.kind == "finetune" else 1
        return {"losses": loss + np.random.default_rng(len(self.said)).normal(0, 0.02, held_out)}

    def passes(self, candidate):
        params = overlay(PARAMS, candidate.values)
        return 0 if params["model"]["freeze"] is True else 2 * params["train"]["epochs"]

    def experiment(self, candidate, name, seconds):
        model = overlay(PARAMS, candidate.values)["model"]
        images = 3600 * (model not in self.cached) + 2500 * self.passes(candidate)
        self.cached += [model] if model["freeze"] is True else []
        work = 20 + self.an_image(candidate) * images
        result = self.step(candidate, work, seconds, len(self.pack.rows("val")))
        self.ran[name] = candidate
        return result

    def on_splits(self, candidate, splits, fold):
        self.splits.append(splits)
        an_image, images = self.an_image(candidate), (splits == TRAIN).sum()
        work = 5 + an_image * images * (self.passes(candidate) + (images < 500))
        timing = {"an_image": an_image, "epoch_seconds": 2 * an_image * images}
        return self.step(candidate, work, self.left, (splits == VAL).sum()) | timing

    def latency(self, candidate, sizes, limit):
        timed = [{"size": s, "ms": 1000 * self.an_image(candidate, s)} for s in sizes or [None]]
        return [timed[0], *(one for one in timed if one["ms"] <= limit)][-1]


def searched(runner, max_ms=math.inf):
    trials = Trials(runner, PARAMS, max_ms)
    return search(trials, PARAMS), trials


@pytest.mark.parametrize("minutes", [5, 9, 20, 60, 300])
@pytest.mark.parametrize("val", [60, 400])
def test_it_plans_within_the_budget_and_gives_no_step_a_test_image(minutes, val):
    runner = MadeRunner(minutes, val)
    winner, trials = searched(runner)
    assert not [line for line in runner.said if "stopped" in line]
    assert winner.scores["loss"] <= trials.finished[0].scores["loss"]
    assert all((splits[runner.pack.rows("test")] == LEFT_OUT).all() for splits in runner.splits)


def test_with_time_it_prunes_probes_fine_tunes_the_best_and_adds_seeds():
    runner = MadeRunner(30, pace=0.02)
    winner, trials = searched(runner)
    assert [one.candidate.kind for one in trials.finished[:3]] == ["start", "probe", "finetune"]
    assert sum(line.endswith("pruned") for line in runner.said) >= 4
    probe = trials.finished[1]
    assert probe.candidate.title.startswith("dinov2-base at 224 x 224")
    assert winner.candidate.weights == {f"data/weights/{probe.name}": probe.name}
    assert any(name.endswith("-seed1") for name in runner.ran)


def test_a_latency_limit_calls_for_a_student_of_the_best_model_at_the_largest_size():
    winner, trials = searched(MadeRunner(20), max_ms=3.7)
    teacher = min(trials.finished, key=lambda trial: trial.scores["loss"])
    assert (winner.candidate.kind, winner.ms) == ("student", pytest.approx(0.4e-3 * 96 * 96))
    assert [one.candidate.kind for one in trials.finished[:2]] == ["start", "student"]
    assert winner.candidate.values["train"]["distill"]["teacher"] == f"data/weights/{teacher.name}"
    assert {one.candidate.kind for one in searched(MadeRunner(20), 1e3)[1].finished} < {
        *("start", "probe", "finetune")
    }


def test_a_model_that_fails_is_passed_over_and_an_impossible_limit_is_named():
    winner, _ = searched(MadeRunner(20, failing="facebook/dinov2-base"))
    assert "base" not in winner.candidate.title
    with pytest.raises(UserError, match=r"No model met --max-ms 0\.01\. The quickest takes \d"):
        searched(MadeRunner(20), max_ms=0.01)
    with pytest.raises(UserError, match="No trial finished"):
        searched(MadeRunner(0.2))
