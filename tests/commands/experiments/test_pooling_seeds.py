import json
import shlex

import pytest

from benchmarks.intervals import seed_coverage
from tests.support.made_runs import compare_predictions, named, verdicts, wrong_on
from trainer.commands.experiments.runs import side_of
from trainer.commands.experiments.text import Style, describe, seed_commands
from trainer.core.yaml12 import read_yaml


def test_a_lucky_seed_is_a_better_model_and_no_better_recipe():
    a, b = [wrong_on(n) for n in (300, 260, 280)], [wrong_on(n) for n in (250, 290, 270)]
    assert verdicts(compare_predictions(a[0], b[0]))["acc1"] == "B is better"
    pooled = compare_predictions(a, b)
    assert verdicts(pooled)["acc1"] == "no clear difference"
    score = pooled.scores["acc1"]
    assert (score.diff, score.sd_a, score.sd_b) == (0.5, 1, 1)
    assert verdicts(compare_predictions(a, b[0]))["acc1"] == "no clear difference"
    assert verdicts(compare_predictions(a, a[::-1]))["acc1"] == "the same"


def test_a_repeated_run_counts_once_and_a_mixed_side_is_told():
    runs = [named("a", wrong_on(9), lr=1), named("b", wrong_on(9), lr=1), named("c", wrong_on(5))]
    side = side_of(runs)
    assert side.names == ["a", "c"]
    assert "'b' has the same outputs as 'a'" in side.notes[0]
    assert "more than their seed: train.lr" in side.notes[1]


def test_the_commands_for_more_seeds_give_each_sides_params(tmp_path):
    from dvc.utils.hydra import apply_overrides

    written = {"train": {"seed": 0, "lr": 0.1, "args": {"old": 1}, "size": [8, 8], "name": "x"}}
    wanted = {"lr": 1e-5, "args": {"new": [{"a": None}]}, "size": [9, 8], "name": 'it\'s "1", $x'}
    sides = [side_of([named(name, wrong_on(1), seed=4, **wanted)]) for name in ("HEAD~1", "b")]
    queue, _, _, again = map(shlex.split, seed_commands(sides, written, ""))
    assert (queue[5], queue[-1]) == ("HEAD-1-seed", "train.seed=5,6")
    assert again[2:] == ["HEAD~1,HEAD-1-seed-*", "b,b-seed-*"]
    (tmp_path / "params.yaml").write_text(json.dumps(written))
    apply_overrides(tmp_path / "params.yaml", queue[7:-2:2])
    assert read_yaml(tmp_path / "params.yaml") == {"train": {"seed": 0, **wanted}}


def said(a, b):
    sides = [side_of(runs) for runs in (a, b)]
    result = compare_predictions(*([run.predictions for run in side.runs] for side in sides))
    commands = seed_commands(sides, {"train": {"seed": 0, "lr": 1}}, "")
    return " ".join(describe(*sides, result, commands, False, Style()).split())


def seeds(name, *mistakes, lr=1):
    return [named(f"{name}{i}", wrong_on(n), lr=lr, seed=i) for i, n in enumerate(mistakes)]


def test_one_run_a_side_is_about_the_models_and_gives_the_commands_for_more():
    text = said(seeds("a", 300), seeds("b", 200, lr=2))
    assert "about these two models, not about the change" in text
    assert "dvc exp run --queue -n b0-seed -S train.lr=2 -S train.seed=3,4" in text
    assert "differ in their seed alone" in said(*([run] for run in seeds("a", 300, 200)))


def test_several_runs_show_their_spread_and_a_real_gain_is_found():
    text = said(seeds("a", 300, 310, 290), seeds("b", 200, 220, 180, lr=2))
    assert "acc1 85.00 ± 0.50 90.00 ± 1.00 +5.00" in text
    assert "B is better" in text
    assert "images and seeds together" in text
    assert "dvc exp run" not in text


@pytest.mark.slow
def test_five_seeds_find_a_gain_of_two_points_seven_times_in_ten():
    assert seed_coverage(60, 2000, 5, spread=0.5, gain=2)["better"] >= 70
