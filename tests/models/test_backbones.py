"""The built-in backbones, and their agreement with outputs recorded from timm and transformers."""

import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import paddle
import pytest
from huggingface_hub import try_to_load_from_cache

from benchmarks.parity import REFERENCES, oarlock_features
from benchmarks.parity_inputs import made_images, write_made_model
from trainer.core.errors import UserError
from trainer.core.labels import LabelSpace
from trainer.models.backbones import vit
from trainer.models.backbones.stack import frozen_layers
from trainer.models.config import ModelParams
from trainer.models.model_folder import ModelConfig
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import load_network, save_model, start_network, weights_of

SMALL = {"width": 16, "depth": 2, "heads": 2, "patch_size": 8}


def build(kind, args, seed=0, size=(40, 24)):
    start = find_pretrained(ModelParams(type=kind, args=args, image_size=list(size)))
    config = ModelConfig(start.architecture, LabelSpace(tuple("abc")), Preprocessing(*size), {})
    return config, start_network(config, start, seed)


def pixels(count=2):
    rng = np.random.default_rng(0)
    return paddle.to_tensor(rng.integers(256, size=(count, 40, 24, 3), dtype=np.uint8))


def reference_cases():
    for file in sorted(REFERENCES.glob("*.json")):
        shapes = json.loads(file.read_text()).get("shapes")  # published weights have none
        small = shapes and sum(map(np.prod, shapes.values())) < 15e6
        yield pytest.param(file, id=file.stem, marks=() if small else pytest.mark.slow)


@pytest.mark.parametrize("file", list(reference_cases()))
def test_features_match_the_peers_recorded_ones(file, tmp_path, monkeypatch):
    reference = json.loads(file.read_text())
    source = reference["model"]
    if "shapes" in reference:
        monkeypatch.chdir(tmp_path)
        source = "data/weights/made"
        write_made_model(
            Path(source), reference["configs"], reference["shapes"], reference.get("gains")
        )
    elif not try_to_load_from_cache(source, "model.safetensors"):
        pytest.skip(f"{source} is not in the hub's cache")
    image = made_images(*reference["size"])
    found = oarlock_features(source, np.concatenate([image, 255 - image]))
    np.testing.assert_allclose(found[0], reference["features"], rtol=0, atol=1e-4)
    # Weights that fade the image out would agree whatever the early layers did.
    assert np.abs(found[1] - found[0]).max() > 0.05


@pytest.mark.parametrize(
    ("kind", "args"),
    [
        ("convnet", {"batch_norm": False, "dropout": 0.5}),
        ("resnet18", {}),
        ("vit_tiny", SMALL | {"pool": "mean", "drop_path": 0.5}),
        ("dinov2_small", SMALL),
        *[(f"mobilenet_{v}", {"scale": 0.35}) for v in ("v1", "v2", "v3_small", "v3_large")],
    ],
)
def test_a_saved_non_square_model_gives_the_same_logits(kind, args, tmp_path):
    config, network = build(kind, args)
    save_model(tmp_path / "model", config, weights_of(network), {})
    again, loaded = load_network(tmp_path / "model")
    assert again == config
    assert np.array_equal(loaded(pixels()).numpy(), network(pixels()).numpy())
    frozen = {id(p) for layer in frozen_layers(loaded.backbone, 1) for p in layer.parameters()}
    order = [id(p) in frozen for p in loaded.backbone.parameters()]
    assert order[0] and not order[-1] and order == sorted(order, reverse=True)


def test_the_seed_decides_the_first_weights_even_after_a_quick_build(tmp_path):
    config, network = build("convnet", {}, seed=1)
    first = weights_of(network)
    save_model(tmp_path / "model", config, first, {})
    load_network(tmp_path / "model")
    same, other = (weights_of(build("convnet", {}, seed)[1]) for seed in (1, 2))
    assert all(np.array_equal(first[name], same[name]) for name in first)
    for name in ("head.weight", "backbone.blocks.0.0.weight"):
        assert not np.array_equal(first[name], other[name])


@pytest.mark.parametrize("size", [(28, 28), (9, 50), (96, 71)])
def test_the_convnets_pooling_is_adaptive_average_pooling(size):
    backbone = build("convnet", {}, size=size)[1].backbone
    images = paddle.randn([2, 3, *size])
    expected = paddle.nn.functional.adaptive_avg_pool2d(backbone.blocks(images), 4).flatten(1)
    assert np.allclose(backbone(images).numpy(), expected.numpy(), atol=1e-5)


def test_plain_attention_equals_the_fused_one(monkeypatch):
    network = build("vit_tiny", SMALL)[1]
    fused = network.features(pixels()).numpy()
    monkeypatch.setattr(vit, "_FUSED", False)
    assert np.allclose(network.features(pixels()).numpy(), fused, atol=1e-5)


@pytest.mark.parametrize(("has_flash", "on_cpu"), [(True, False), (False, False), (False, True)])
def test_a_gpu_takes_fused_attention_only_where_paddle_builds_it(has_flash, on_cpu, monkeypatch):
    monkeypatch.setattr(vit, "_FUSED", True)
    monkeypatch.setattr(vit, "_HAS_FLASH", has_flash)
    query = Mock(dtype=paddle.float16, **{"place.is_cpu_place.return_value": on_cpu})
    assert vit._has_fused_kernel(query) == (has_flash or on_cpu)


def test_drop_path_drops_whole_images_at_a_rate_that_rises_with_depth():
    backbone = build("vit_tiny", SMALL | {"depth": 3, "drop_path": 0.4})[1].backbone
    tokens = paddle.randn([2000, 2, 16])

    def skipped():
        return [(b(tokens) == tokens).numpy().all(axis=(1, 2)).mean() for b in backbone.blocks]

    assert skipped() == [0, 0, 0]
    backbone.train()
    assert skipped() == pytest.approx([0, 0.2**2, 0.4**2], abs=0.025)  # a block has two branches


def test_a_vit_trains_under_to_static():
    network = build("vit_tiny", SMALL | {"drop_path": 0.2})[1]
    network.train()
    paddle.jit.to_static(network, full_graph=True)(pixels(8)).sum().backward()
    assert np.abs(network.backbone.embed.cls_token.grad.numpy()).sum() > 0


def test_impossible_sizes_are_refused():
    with pytest.raises(UserError, match=r"16-pixel patches.*Set it to \[16, 48\]"):
        build("vit_tiny", {}, size=(8, 40))
    with pytest.raises(UserError, match="would not see the right or bottom edge"):
        build("vit_tiny", SMALL, size=(28, 28))
    with pytest.raises(UserError, match="more than the backbone's 4 blocks"):
        frozen_layers(build("convnet", {})[1].backbone, 5)
