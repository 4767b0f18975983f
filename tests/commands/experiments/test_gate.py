import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.made_project import made_predictions
from tests.support.made_runs import class_run, compare_predictions, mixed_run, wrong_on
from trainer.commands.compare import compare
from trainer.commands.experiments.text import Style, gate_text, verdict
from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.core.yaml12 import load_yaml
from trainer.metrics.intervals import MOST_VALUES


def test_the_gate_takes_a_margin_and_can_watch_a_slice():
    cameras = {"camera": ["night"] * 100 + ["day"] * 1897 + ["rare"] * 3}
    a = class_run([0] * 2000, [0] * 1900 + [1] * 40 + [0] * 60)
    b = replace(class_run([0] * 2000, [1] * 40 + [0] * 1957 + [1] * 3), slices=cameras)
    hidden, worse = compare_predictions(a, b), compare_predictions(wrong_on(0), wrong_on(100))
    assert not hidden.gate_failures(0, slices=False)
    assert list(hidden.gate_failures(0, slices=True)) == ["acc1 of camera=night"]
    assert [bool(worse.gate_failures(margin, False)) for margin in (0, 3, 5)] == [
        True,
        True,
        False,
    ]


def test_the_gate_goes_by_the_intervals_upper_end():
    result = compare_predictions(wrong_on(0), wrong_on(100))
    loss = -result.scores["acc1"].high
    assert [bool(result.gate_failures(m, False)) for m in (loss - 0.01, loss)] == [True, False]
    unclear = compare_predictions(wrong_on(0), wrong_on(1))
    assert unclear.scores["acc1"].diff < 0
    assert not unclear.gate_failures(0, False)


def test_a_loss_in_the_attributes_alone_fails_and_is_named():
    good, bad = mixed_run(3), mixed_run(1)
    mixed = replace(good, probability=bad.probability)
    result = compare_predictions(good, mixed)
    gate = result.gate_failures(1, False)
    assert list(gate) == ["ma"]
    first, second = gate_text(gate, 1, Style()).splitlines()
    assert first == "The gate fails: B is clearly worse by more than the margin of 1."
    assert second.startswith(f"  ma: {result.scores['ma'].low:+.2f} to ")


def test_a_gate_with_nothing_to_watch_does_not_pass():
    space, labels = LabelSpace((), (Attribute("hat"),)), np.array([[-1, 1]] * 9)
    run = made_predictions(space, labels, np.ones((9, 1)))
    with pytest.raises(UserError, match="share neither"):
        compare_predictions(run, run).gate_failures(0, False)


def test_many_slices_of_a_true_tie_seldom_fail_the_gate():
    """Twenty slices, each judged alone, would fail four ties in ten."""
    rng, failures = np.random.default_rng(0), 0
    shops = {"shop": [str(i % 20) for i in range(2000)]}
    for _ in range(12):
        a, b = (class_run([0] * 2000, (rng.random(2000) < 0.2).astype(int)) for _ in "ab")
        result = compare_predictions(a, replace(b, slices=shops), 128)
        failures += bool(result.gate_failures(0, slices=True))
    assert failures <= 1


def test_a_slices_scores_are_those_of_its_images_and_only_the_commonest_count():
    shops = ["big"] * 50 + [""] * 20 + [f"rare{i}" for i in range(MOST_VALUES)]
    a, b = (wrong_on(count, len(shops)) for count in (5, 52))
    slices = compare_predictions(a, replace(b, slices={"shop": shops}), 100).slices
    assert len(slices) == MOST_VALUES
    assert [(s.name, s.images, s.difference.a, s.difference.b) for s in slices[:2]] == [
        ("shop=big", 50, 90, 0),
        ("shop=(unknown)", 20, 100, 90),
    ]
    assert [verdict(s.difference) for s in slices[:2]] == ["B is worse", "no clear difference"]


def test_the_manuals_workflow_runs_the_gate_with_options_that_exist():
    page = (Path(__file__).parents[3] / "docs/experiments.md").read_text("utf-8")
    workflow = load_yaml(page.split("```yaml")[1].split("```")[0], "the workflow")
    scripts = [step.get("run", "") for step in workflow["jobs"]["gate"]["steps"]]
    (line,) = (script for script in scripts if script.startswith("oarlock compare"))
    given = compare.make_context("compare", shlex.split(line.partition(">")[0])[2:]).params
    assert given["fail_if_worse"] and given["fetch"] and given["md"]
    (setup,) = (one for one in workflow["jobs"]["gate"]["steps"] if "setup-python" in str(one))
    assert setup["with"] == {"python-version-file": ".python-version"}
