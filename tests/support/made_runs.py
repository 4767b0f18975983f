"""Runs to compare, made from arrays."""

import numpy as np

from tests.support.made_project import MIXED, made_labels, made_logits, made_predictions
from trainer.commands.experiments import comparison
from trainer.commands.experiments.runs import Run
from trainer.commands.experiments.text import verdict
from trainer.core.labels import LabelSpace


def compare_predictions(a, b, resamples=200, **options):
    sides = (side if isinstance(side, list) else [side] for side in (a, b))
    return comparison.Comparison(*sides, resamples, **options)


def verdicts(result):
    return {name: verdict(score) for name, score in result.scores.items()}


def mixed_run(skill, images=200):
    labels = made_labels(MIXED, images, np.random.default_rng(0))
    logits = made_logits(MIXED, labels, np.random.default_rng(int(10 * skill)), skill)
    return made_predictions(MIXED, labels, logits)


def class_run(true, said, classes=("a", "b"), groups=None):
    logits = np.eye(len(classes), dtype=np.float32)[said]
    return made_predictions(LabelSpace(classes), np.array(true)[:, None], logits, groups)


def named(name, predictions, /, **train):
    return Run(name, predictions, {"train": train}, {}, [], trained=np.empty(0, np.int64))


def wrong_on(count, images=2000):
    return class_run([0] * images, [1] * count + [0] * (images - count))
