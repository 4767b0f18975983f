from dataclasses import replace

import numpy as np
import pytest

from tests.support.made_runs import class_run, compare_predictions, mixed_run, named, wrong_on
from trainer.commands.rank import describe_ranking, rank_runs
from trainer.core.errors import UserError


def test_rank_pools_seeds_and_tells_only_a_clear_loser_from_the_best():
    mistakes = {0.1: (400, 410, 420), 0.2: (200, 210, 190), 0.3: (195, 225, 215)}
    runs = [
        named(f"{lr}-{seed}", wrong_on(count), lr=lr, seed=seed)
        for lr, counts in mistakes.items()
        for seed, count in enumerate(counts)
    ]
    ranking = rank_runs(runs, resamples=200)
    assert [(row.gap.b, row.gap.high < 0) for row in ranking.rows] == [
        (90, False),
        (89.4167, False),
        (79.5, True),
    ]
    alone = compare_predictions(*([r.predictions for r in runs[i : i + 3]] for i in (3, 6)))
    assert ranking.rows[1].gap.low < alone.scores["acc1"].low
    assert describe_ranking(ranking, runs[0], []).splitlines()[-2:] == [
        "  oarlock compare 0.1-0,0.1-1,0.1-2 0.2-0,0.2-1,0.2-2",
        "  dvc exp apply 0.2-2",
    ]


def ranked(runs, head=None, **options):
    return describe_ranking(rank_runs(runs, resamples=200, **options), head, [])


def test_runs_with_other_code_or_data_are_not_pooled_as_seeds():
    runs = [named(str(seed), wrong_on(100 + seed), lr=1, seed=seed) for seed in range(3)]
    runs[2] = replace(runs[2], inputs={"plugins/train": "edited"})
    assert [row.side.names for row in rank_runs(runs, resamples=200).rows] == [["0", "1"], ["2"]]
    table = " ".join(ranked(runs).split())
    assert "code or data" in table
    assert "train." not in table  # no param differs, but for the seed


def test_rank_goes_by_the_mean_of_acc1_and_ma_or_by_a_named_score():
    good, fair, bad = (mixed_run(skill) for skill in (4, 3, 0.5))
    lopsided = replace(good, probability=bad.probability)
    runs = [named("lopsided", lopsided, lr=1), named("fair", fair, lr=2)]
    scores = compare_predictions(lopsided, fair).scores
    best = rank_runs(runs, resamples=200).rows[0]
    assert best.side.names == ["fair"]
    assert best.gap.b == pytest.approx((scores["acc1"].b + scores["ma"].b) / 2, abs=1e-3)
    for by, winner in [("acc1", "lopsided"), ("map", "fair"), ("columns.colour.acc", "fair")]:
        assert rank_runs(runs, by, 200).rows[0].side.names == [winner]
    with pytest.raises(UserError, match="Did you mean 'acc1'"):
        rank_runs(runs, "acc_1", 200)


def test_the_best_of_many_equal_recipes_is_seldom_told_from_the_rest():
    """Judged pair by pair, the best of eight would beat another four times in ten."""
    rng, told = np.random.default_rng(0), 0
    for _ in range(15):
        said = (rng.random((8, 500)) < 0.2).astype(int)
        runs = [named(str(i), class_run([0] * 500, one), lr=i) for i, one in enumerate(said)]
        told += any(row.gap.high < 0 for row in rank_runs(runs, resamples=400).rows)
    assert told <= 2


def test_the_last_commands_fit_the_winner():
    head, other = named("HEAD", wrong_on(10), lr=1), named("a b", wrong_on(90), lr=2)
    assert ranked([other, head], head).endswith('To confirm:\n  oarlock compare "a b" HEAD')
    assert ranked([head], head).endswith("HEAD is the best, and is checked out.")
    no_test = replace(named("new", wrong_on(5), lr=3), has_test=False)
    assert ranked([no_test, other, head], head).splitlines()[-2:] == [
        "  oarlock compare HEAD new --split val",
        "  dvc exp apply new",
    ]


def test_a_run_that_shrinks_the_shared_images_puts_a_warning_first():
    runs = [named("all", wrong_on(9), lr=1), named("half", wrong_on(5, 1000), lr=2)]
    assert ranked(runs).startswith("Warning: The val sets differ")
