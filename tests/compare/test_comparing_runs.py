import json
import shlex
from dataclasses import astuple, replace

import numpy as np
import pytest

from tests.support.made_project import MIXED, made_labels, made_logits, made_predictions
from trainer.compare import comparison
from trainer.compare.gate import apply_gate
from trainer.compare.layout import as_markdown, as_text
from trainer.compare.ranking import describe_ranking, rank_runs
from trainer.compare.relabelling import on_labels_of
from trainer.compare.revisions import Run
from trainer.compare.sides import seed_commands, side_of
from trainer.compare.text import describe
from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.core.yaml12 import read_yaml
from trainer.scoring.trained import read_trained, write_trained


def compare_predictions(a, b, resamples=200, **options):
    sides = (side if isinstance(side, list) else [side] for side in (a, b))
    return comparison.compare_predictions(*sides, resamples, **options)


def mixed_run(skill, images=200):
    labels = made_labels(MIXED, images, np.random.default_rng(0))
    logits = made_logits(MIXED, labels, np.random.default_rng(int(10 * skill)), skill)
    return made_predictions(MIXED, labels, logits)


def class_run(true, said, classes=("a", "b"), groups=None):
    logits = np.eye(len(classes), dtype=np.float32)[said]
    return made_predictions(LabelSpace(classes), np.array(true)[:, None], logits, groups)


def test_a_run_against_itself_gives_zero_in_any_order_of_images():
    run = mixed_run(2)
    result = compare_predictions(run, run.take(np.arange(200)[::-1]), 200)
    assert len(result.scores) == 10
    assert {astuple(score)[2:] for score in result.scores.values()} == {(0, 0, 0)}
    assert set(result.verdicts.values()) == {"the same"}
    assert (result.classes, result.attributes, result.notes) == ([], [], [])


def test_swapping_the_runs_mirrors_the_result():
    weak, strong = mixed_run(1), mixed_run(3)
    up, down = compare_predictions(weak, strong, 200), compare_predictions(strong, weak, 200)
    assert set(up.verdicts.values()) == {"B is better"}
    assert set(down.verdicts.values()) == {"B is worse"}
    for name, score in up.scores.items():
        other = down.scores[name]
        assert astuple(score) == (other.b, other.a, -other.diff, -other.high, -other.low)


def test_fixed_and_broken_images_are_counted():
    true = [0] * 50 + [1] * 50
    a, b = class_run(true, [1] * 7 + true[7:]), class_run(true, true[:97] + [0] * 3)
    result = compare_predictions(a, b)
    assert (result.flips, result.scores["acc1"].diff) == ({"class": (7, 3)}, 4)
    assert [astuple(move) for move in result.classes] == [("a", 50, 86, 100), ("b", 50, 100, 94)]
    assert result.verdicts == {"acc1": "no clear difference"}


def test_five_fixed_images_are_too_few_for_a_verdict():
    true = [0] * 300
    result = compare_predictions(class_run(true, [1] * 5 + true[5:]), class_run(true, true))
    assert result.scores["acc1"].low > 0
    assert result.verdicts == {"acc1": "too few changes to tell"}


def test_a_gain_inside_one_group_is_not_convincing():
    true, groups = [0] * 1000, np.arange(1000) // 20
    before = class_run(true, [1] * 20 + true[20:])
    assert compare_predictions(before, class_run(true, true)).verdicts["acc1"] == "B is better"
    grouped = compare_predictions(before, class_run(true, true, groups=groups))
    assert (grouped.clusters, grouped.verdicts["acc1"]) == (50, "no clear difference")


def test_different_test_sets_are_paired_on_what_they_share():
    run = mixed_run(2)
    result = compare_predictions(run.take(np.arange(150)), run.take(np.arange(30, 200)), 200)
    assert "30 images are in A alone and 50 in B alone" in result.warning
    assert (result.images, result.scores["ma"].diff) == (120, 0)
    with pytest.raises(UserError, match="share no image"):
        compare_predictions(run.take(np.arange(5)), run.take(np.arange(5, 10)))


def test_classes_and_attributes_are_matched_by_name():
    a, b = class_run([0, 1, 1], [0, 1, 0]), class_run([2, 0, 0], [2, 0, 2], ("b", "new", "a"))
    assert astuple(compare_predictions(a, b).scores["acc1"]) == (66.6667, 66.6667, 0, 0, 0)
    result = compare_predictions(mixed_run(2), mixed_run(2).limited(["bag"]), 200)
    assert (
        "Only A scores these attributes, so they are left out: hat, colour=Red" in result.notes[0]
    )
    assert set(result.verdicts.values()) == {"the same"}


def test_a_mended_label_is_not_taken_for_a_better_model():
    said = [0] * 40
    result = compare_predictions(class_run([1] * 10 + said[10:], said), class_run(said, said))
    assert result.scores["acc1"].diff == 0
    assert result.notes == ["The labels differ on 10 images. Those labels are left out."]


def named(name, predictions, /, **train):
    return Run(name, predictions, {"train": train}, {}, [], trained=np.empty(0, np.int64))


def test_a_name_stays_text_in_the_terminal_and_in_markdown():
    a, b = (class_run([0, 1], said, ("\x1b[2J", "@all|<b>")) for said in ([0, 1], [1, 0]))
    sides = side_of([named("a", a)]), side_of([named("b", b)])
    blocks = describe(*sides, compare_predictions(a, b), [])
    assert "\x1b" not in as_text(blocks) + as_markdown(blocks)
    assert "\\x1b[2J" in as_text(blocks)
    assert "| `@all\\|<b>` | 1 | 100.00 | 0.00 | -100.00 |" in as_markdown(blocks)


def wrong_on(count, images=2000):
    return class_run([0] * images, [1] * count + [0] * (images - count))


def test_a_lucky_seed_is_a_better_model_and_no_better_recipe():
    a, b = [wrong_on(n) for n in (300, 260, 280)], [wrong_on(n) for n in (250, 290, 270)]
    assert compare_predictions(a[0], b[0]).verdicts["acc1"] == "B is better"
    pooled = compare_predictions(a, b)
    assert pooled.verdicts["acc1"] == "no clear difference"
    assert (pooled.scores["acc1"].diff, pooled.spreads["acc1"]) == (0.5, (1, 1))
    assert compare_predictions(a, b[0]).verdicts["acc1"] == "no clear difference"
    assert compare_predictions(a, a[::-1]).verdicts["acc1"] == "the same"


def test_a_repeated_run_counts_once_and_a_mixed_side_is_told():
    runs = [named("a", wrong_on(9), lr=1), named("b", wrong_on(9), lr=1), named("c", wrong_on(5))]
    side = side_of(runs)
    assert side.names == ["a", "c"]
    assert "'b' has the very outputs of 'a'" in side.notes[0]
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


def test_images_that_a_model_trained_on_are_left_out_and_counted(tmp_path):
    digests = np.random.default_rng(0).integers(0, 2**63, 2000).astype(np.uint64)
    write_trained(tmp_path / "trained", digests[:100])
    trained = [read_trained((tmp_path / "trained").read_bytes(), "")]
    a, b = (replace(wrong_on(count), digests=digests) for count in (0, 100))
    result = compare_predictions(a, b, trained=trained)
    assert (result.images, result.scores["acc1"].diff) == (1900, 0)
    assert result.notes == ["Left out: 100 images that one of the models trained on."]


def test_a_class_or_value_that_a_model_lacks_is_its_mistake():
    old = LabelSpace(("b", "gone"), (Attribute("colour", ("Red", "Blue")), Attribute("hat")))
    new = LabelSpace(("new", "b"), (Attribute("hat"), Attribute("colour", ("Blue", "Green"))))
    labels = np.array([[0, 1, 0], [1, 0, 1], [1, 1, 0], [-1, 0, -1]])
    target = made_predictions(new, labels, made_logits(new, labels, np.random.default_rng(0), 99))
    logits = np.array([[1, 0, 0, 1, 1], [1, 0, 0, 1, -1], [0, 1, 0, 1, 1], [1, 0, 1, 0, -1]], "f4")
    model = made_predictions(old, labels, logits)
    scores = compare_predictions(on_labels_of(target, model, model.brief), target)
    found = {name: scores.scores[name].a for name in ("acc1", "columns.colour.acc", "ma")}
    assert found == pytest.approx(
        {"acc1": 100 / 3, "columns.colour.acc": 200 / 3, "ma": 200 / 3}, abs=1e-3
    )


def test_the_gate_takes_a_margin_and_can_watch_a_slice():
    cameras = {"camera": ["night"] * 100 + ["day"] * 1897 + ["rare"] * 3}
    a = class_run([0] * 2000, [0] * 1900 + [1] * 40 + [0] * 60)
    b = replace(class_run([0] * 2000, [1] * 40 + [0] * 1957 + [1] * 3), slices=cameras)
    hidden, worse = compare_predictions(a, b), compare_predictions(wrong_on(0), wrong_on(100))
    assert not apply_gate(hidden, 0, slices=False).fails
    assert [one.value for one in apply_gate(hidden, 0, slices=True).slices] == ["night"]
    assert [apply_gate(worse, margin, False).fails for margin in (0, 3, 5)] == [True, True, False]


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
    assert as_text(describe_ranking(ranking, runs[0], [])).splitlines()[-2:] == [
        "  oarlock compare 0.1-0,0.1-1,0.1-2 0.2-0,0.2-1,0.2-2",
        "  dvc exp apply 0.2-2",
    ]
