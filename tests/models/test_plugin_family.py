"""A user's backbone that reads a hub config and converts its weights: the manual's example."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.parity import ROOT
from benchmarks.parity_inputs import made_tensor, write_made_model
from trainer.core.errors import UserError
from trainer.core.yaml12 import dump_yaml
from trainer.models.config import ModelParams
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import load_network

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"hub weights\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
MADE = Path("data/weights/made")
MODEL = {
    "type": "mixer:Mixer",
    "args": {"width": 4, "depth": 2, "patch": 4},
    "pretrained": str(MADE),
}


def timm_shapes():
    shapes = {"head.weight": [3, 4], "head.bias": [3]}
    units = [("stem.0", "stem.2", [4, 3, 4, 4])]
    for block in ("blocks.0", "blocks.1"):
        units.append((f"{block}.0.fn.0", f"{block}.0.fn.2", [4, 1, 9, 9]))
        units.append((f"{block}.1", f"{block}.3", [4, 4, 1, 1]))
    for conv, norm, shape in units:
        shapes |= {f"{conv}.weight": shape, f"{conv}.bias": [4], f"{norm}.num_batches_tracked": []}
        shapes |= {f"{norm}.{n}": [4] for n in ("weight", "bias", "running_mean", "running_var")}
    return shapes


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("mixer.py").write_text(EXAMPLE)
    pixels = {"mean": [0.1, 0.2, 0.3], "std": [0.5] * 3}
    config = {"architecture": "convmixer_1024_20_ks9_p14", "pretrained_cfg": pixels}
    write_made_model(MADE, {"config.json": config}, timm_shapes())
    yield
    sys.modules.pop("mixer", None)


def test_it_trains_from_hub_weights_and_its_model_folder_starts_another_run(trial):
    run = trial(MODEL | {"freeze": 1, "features": "layers"}, epochs=1, ema=None).run()
    weights = run.weights()
    kept = made_tensor("blocks.0.0.fn.2.running_var", [4])
    assert np.array_equal(weights["backbone.blocks.0.mix.2._variance"], kept)
    trained = weights["backbone.blocks.1.rest.0.weight"]
    assert 0 < np.abs(trained - made_tensor("blocks.1.1.weight", [4, 4, 1, 1])).max() < 0.1

    with pytest.raises(UserError, match="does not choose code to run"):
        load_network(run.folder / "model")
    Path("params.yaml").write_text(dump_yaml({"model": MODEL}))
    config, network = load_network(run.folder / "model")
    assert config.architecture.args == MODEL["args"] | {"kernel": 9}
    assert (config.architecture.mean, network.depth_widths) == ((0.1, 0.2, 0.3), [4, 4])

    (run.folder / "model").rename("data/weights/old")
    again = find_pretrained(ModelParams(type=MODEL["type"], pretrained="data/weights/old"))
    assert again.architecture == config.architecture


def test_a_config_that_it_does_not_know_is_refused():
    (MADE / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    with pytest.raises(UserError, match=r"architecture 'resnet18'.* It reads mixer:Mixer"):
        find_pretrained(ModelParams(**MODEL))
