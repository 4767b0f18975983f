"""One `load_model` for model folders and exports."""

import json
from pathlib import Path

import numpy as np
import pytest

from trainer.core.errors import UserError
from trainer.inference.load import load_model

STORED = Path(__file__).parents[1] / "stored"
ROWS = list(map(json.loads, (STORED / "v2_export/release.jsonl").read_text("utf-8").splitlines()))


def images_for(model):
    return np.stack([model.preprocess(STORED / "v1" / row["image"]) for row in ROWS])


@pytest.mark.parametrize("kind", ["release", "onnx", "paddle"])
def test_every_kind_of_model_gives_the_stored_probabilities(kind):
    pytest.importorskip("onnxruntime")
    model = load_model(STORED / "v2_export" / kind)
    classes = model.probabilities(images_for(model))[:, : len(model.manifest.space.classes)]
    assert classes.max(axis=1) == pytest.approx([row["confidence"] for row in ROWS], abs=1e-4)


def test_a_model_folders_logits_are_its_head_on_its_features():
    model = load_model(STORED / "v2_export/release", exports=False)
    images, head = images_for(model), model.network.head
    wanted = model.features(images) @ head.weight.numpy() + head.bias.numpy()
    assert model.logits(images) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("options", [{"exports": False}, {"device": "gpu"}])
def test_an_export_is_refused_for_features_or_a_gpu(options):
    with pytest.raises(UserError, match="Name the model folder"):
        load_model(STORED / "v2_export/onnx", **options)
