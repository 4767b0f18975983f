from dataclasses import astuple, replace

import numpy as np
import pytest

from tests.support.made_project import made_logits, made_predictions
from tests.support.made_runs import (
    class_run,
    compare_predictions,
    mixed_run,
    named,
    verdicts,
    wrong_on,
)
from trainer.commands.experiments.rescore import on_labels_of
from trainer.commands.experiments.runs import side_of
from trainer.commands.experiments.text import Style, describe
from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.metrics.predictions import read_trained, write_trained


def test_a_run_against_itself_gives_zero_in_any_order_of_images():
    run = mixed_run(2)
    result = compare_predictions(run, run.take(np.arange(200)[::-1]), 200)
    assert len(result.scores) == 17
    assert {astuple(score)[2:5] for score in result.scores.values()} == {(0, 0, 0)}
    assert set(verdicts(result).values()) == {"the same"}
    assert (result.classes, result.attributes, result.notes) == ([], [], [])


def test_swapping_the_runs_mirrors_the_result():
    weak, strong = mixed_run(1), mixed_run(3)
    up, down = compare_predictions(weak, strong, 200), compare_predictions(strong, weak, 200)
    assert set(verdicts(up).values()) == {"B is better"}
    assert set(verdicts(down).values()) == {"B is worse"}
    for name, score in up.scores.items():
        other = down.scores[name]
        assert astuple(score)[:5] == (other.b, other.a, -other.diff, -other.high, -other.low)


def test_fixed_and_broken_images_are_counted():
    true = [0] * 50 + [1] * 50
    a, b = class_run(true, [1] * 7 + true[7:]), class_run(true, true[:97] + [0] * 3)
    result = compare_predictions(a, b)
    assert (result.flips, result.scores["acc1"].diff) == ({"the class": (7, 3)}, 4)
    assert result.classes == [("a", 50, 86, 100), ("b", 50, 100, 94)]
    assert verdicts(result) == {"acc1": "no clear difference"}


@pytest.mark.parametrize(("fixed", "said"), [(5, "no clear difference"), (6, "B is better")])
@pytest.mark.parametrize("images", [6, 300])
def test_it_takes_six_changed_images_for_a_verdict_as_in_a_sign_test(images, fixed, said):
    result = compare_predictions(wrong_on(fixed, images), wrong_on(0, images), 2000)
    assert verdicts(result) == {"acc1": said}


def test_two_models_that_agree_on_a_few_images_may_still_differ():
    a = wrong_on(0, 10)
    result = compare_predictions(a, replace(a, confidence=a.confidence - 0.1))
    exact = 100 * (1 - 0.025 ** (1 / 10))
    assert astuple(result.scores["acc1"])[2:5] == pytest.approx((0, -exact, exact), abs=1e-3)
    assert verdicts(result) == {"acc1": "the same"}


def test_a_loss_in_every_one_of_ten_large_groups_is_clear():
    groups, right = np.arange(2000) // 200, [0] * 2000
    worse = class_run(right, (np.random.default_rng(0).random(2000) < 0.1).astype(int))
    result = compare_predictions(class_run(right, right, groups=groups), worse)
    assert verdicts(result) == {"acc1": "B is worse"}


def test_a_gain_inside_one_group_is_not_convincing():
    true, groups = [0] * 1000, np.arange(1000) // 20
    before = class_run(true, [1] * 20 + true[20:])
    assert verdicts(compare_predictions(before, class_run(true, true)))["acc1"] == "B is better"
    grouped = compare_predictions(before, class_run(true, true, groups=groups))
    assert (grouped.clusters, verdicts(grouped)["acc1"]) == (50, "no clear difference")


def test_different_test_sets_are_paired_on_what_they_share():
    run = mixed_run(2)
    result = compare_predictions(run.take(np.arange(150)), run.take(np.arange(30, 200)), 200)
    assert "A has 150 images, B has 170 images" in result.warning
    assert (result.images, result.scores["ma"].diff) == (120, 0)
    with pytest.raises(UserError, match="share no image"):
        compare_predictions(run.take(np.arange(5)), run.take(np.arange(5, 10)))


def test_classes_and_attributes_are_matched_by_name():
    a, b = class_run([0, 1, 1], [0, 1, 0]), class_run([2, 0, 0], [2, 0, 2], ("b", "new", "a"))
    assert astuple(compare_predictions(a, b).scores["acc1"])[:3] == (66.6667, 66.6667, 0)
    result = compare_predictions(mixed_run(2), mixed_run(2).limited(["bag"]), 200)
    assert (
        "Only A scores these attributes, so they are left out: hat, colour=Red" in result.notes[0]
    )
    assert set(verdicts(result).values()) == {"the same"}


def test_a_corrected_label_is_not_taken_for_a_better_model():
    said = [0] * 40
    result = compare_predictions(class_run([1] * 10 + said[10:], said), class_run(said, said))
    assert result.scores["acc1"].diff == 0
    assert result.notes == ["The labels differ on 10 images. Those labels are left out."]


def test_a_name_stays_text_in_the_terminal_and_in_markdown():
    a, b = (class_run([0, 1], said, ("\x1b[2J[red]:x:", "@all|<b>")) for said in ([0, 1], [1, 0]))
    sides = side_of([named("a", a)]), side_of([named("b", b)])
    result = compare_predictions(a, b)
    text, markdown = (describe(*sides, result, [], False, Style(md)) for md in (False, True))
    assert "\x1b" not in text + markdown
    assert "\\x1b[2J[red]:x:" in text
    assert "| `@all\\|<b>` | 1 | 100.00 | 0.00 | -100.00 |" in markdown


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
    scores = compare_predictions(on_labels_of(target, model), target)
    found = {name: scores.scores[name].a for name in ("acc1", "columns.colour.acc", "ma")}
    assert found == pytest.approx(
        {"acc1": 100 / 3, "columns.colour.acc": 200 / 3, "ma": 200 / 3}, abs=1e-3
    )


def test_a_class_that_a_model_lacks_is_not_among_its_five_likeliest():
    model = class_run([0, 1], [0, 1])
    target = class_run([0, 2], [0, 2], tuple("abcdefg"))
    scores = compare_predictions(on_labels_of(target, model), target).scores
    assert (scores["acc1"].a, scores["acc5"].a, scores["acc5"].b) == (50, 50, 100)


def test_a_new_class_on_new_photos_puts_a_warning_first_however_few_they_are():
    a = class_run([0, 1] * 49, [0, 1] * 49)
    b = class_run([0, 1] * 49 + [2, 2], [0, 1] * 49 + [2, 2], ("a", "b", "new"))
    sides = side_of([named("a", a)]), side_of([named("b", b)])
    first, second, *_ = describe(*sides, compare_predictions(a, b), [], False, Style()).splitlines()
    assert first.startswith("Warning: The test sets differ: A has 98 images, B has 100")
    assert "--rescore" in second
