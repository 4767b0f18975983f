"""params.yaml and the recipes against the schemas' defaults, and against their papers."""

import pytest

from tests.support.projects import ROOT
from trainer.commands.params_check import checked_params, parse_params
from trainer.commands.project.params_text import overlay
from trainer.core.params import read_params

RECIPES = ROOT / "recipes"
SAMPLE = {
    "labels": "labels.parquet",
    "attributes": ["footwear", "upper_body", "long_sleeves", "worn_on"],
}


def test_params_yaml_has_every_key_at_its_default_but_for_the_sample_and_its_recipe():
    wanted = parse_params(read_params(RECIPES / "convnet.yaml") | {"data": SAMPLE}, ROOT)
    assert read_params(ROOT / "params.yaml") == wanted.model_dump()


@pytest.mark.parametrize("file", sorted(RECIPES.glob("*.yaml")), ids=lambda file: file.stem)
def test_a_recipe_means_the_same_alone_as_over_params_yaml(file):
    over = parse_params(overlay(read_params(ROOT / "params.yaml"), read_params(file)), ROOT)
    alone = checked_params(file)
    assert (alone.model, alone.train) == (over.model, over.train)


def test_the_probe_can_keep_its_features():
    params = checked_params(RECIPES / "probe.yaml")
    assert params.model.freeze is True and not params.train.augment.is_random


def test_mae_has_the_papers_batch_and_rate():
    train = checked_params(RECIPES / "mae.yaml").train
    assert (train.effective_batch, train.peak_lr) == (1024, pytest.approx(2e-3))
