"""The recipes are valid, complete, and say what their papers do."""

from pathlib import Path

import pytest

from trainer.core.params import flatten, read_params
from trainer.pipeline.check import checked_params

ROOT = Path(__file__).resolve().parents[2]
RECIPES = ROOT / "recipes"


def keys(path):
    """What lies under `args` depends on the type."""
    return {key.split(".args")[0] for key in flatten(read_params(path))}


@pytest.mark.parametrize("name", ["finetune", "probe", "mae", "par"])
def test_a_recipe_is_valid_and_has_every_key_of_params_yaml(name):
    assert checked_params(RECIPES / f"{name}.yaml").model.pretrained
    assert keys(RECIPES / f"{name}.yaml") == keys(ROOT / "params.yaml")


def test_the_probe_can_keep_its_features():
    params = checked_params(RECIPES / "probe.yaml")
    assert params.model.freeze is True and not params.train.augment.is_random


def test_mae_has_the_papers_batch_and_rate():
    train = checked_params(RECIPES / "mae.yaml").train
    assert (train.effective_batch, train.peak_lr) == (1024, pytest.approx(2e-3))
