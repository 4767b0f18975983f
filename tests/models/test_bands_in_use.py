"""A model with `features: bands` exports, and has heat maps."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support import made_model
from trainer.commands.main import main
from trainer.inference.cam import heat_maps
from trainer.inference.load import load_model
from trainer.models.model_folder import ModelConfig


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("paddle2onnx"), reason="needs the onnx extra")
@pytest.mark.parametrize("backbone", ["convnet", "vit_tiny"])
def test_the_export_gives_the_models_answers_and_it_has_a_map(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(made_model, "ModelConfig", partial(ModelConfig, features="bands"))
    files = made_model.write_images(Path("photos"), 4)
    model = load_model(made_model.write_model(Path("model"), files, backbone), exports=False)
    result = CliRunner().invoke(main, ["export", "model", "--format", "onnx", "--out", "out"])
    assert result.exit_code == 0, result.output
    images = np.stack(list(map(model.preprocess, files)))
    exported = load_model(Path("out")).probabilities(images)
    np.testing.assert_allclose(exported, model.probabilities(images), atol=1e-4)
    [cam] = heat_maps(model.config, model.network, [images[0]], [(made_model.SPACE.spans[0], 1)])
    assert cam.max() == 255
