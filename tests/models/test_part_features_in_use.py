"""A model with `features: bands` or `queries` exports, and has heat maps."""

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
@pytest.mark.parametrize("features", ["bands", "queries"])
def test_the_export_gives_the_models_answers_and_it_has_a_map(
    backbone, features, tmp_path, monkeypatch
):
    from trainer.serving.quantize import Quantizer

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(made_model, "ModelConfig", partial(ModelConfig, features=features))
    files = made_model.write_images(Path("photos"), 4)
    model = load_model(made_model.write_model(Path("model"), files, backbone), exports=False)
    result = CliRunner().invoke(main, ["export", "model", "--format", "onnx", "--out", "out"])
    assert result.exit_code == 0, result.output
    images = np.stack(list(map(model.preprocess, files)))
    exported = load_model(Path("out")).probabilities(images)
    np.testing.assert_allclose(exported, model.probabilities(images), atol=1e-4)
    quantizer = Quantizer(Path("out/model.onnx"), [images])
    np.testing.assert_allclose(quantizer.logits([], [images]), model.logits(images), atol=1e-3)
    value = 0 if (backbone, features) == ("vit_tiny", "queries") else 1  # all its patches say no
    answers = [(made_model.SPACE.spans[0], value)]
    [cam] = heat_maps(model.config, model.network, [images[0]], answers)
    assert cam.max() == 255
