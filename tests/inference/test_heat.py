"""Heat maps, on images whose class is a patch at a known place."""

import numpy as np
import paddle
import pytest

from tests.support.small_backbones import SMALL_BACKBONES
from trainer.core.labels import Attribute, LabelSpace
from trainer.inference.cam import heat_maps
from trainer.models.config import ModelParams
from trainer.models.model_folder import ModelConfig
from trainer.models.network import Network
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.runtime.cpu_kernels.fast_layers import speed_up

SIDE, PATCH = 64, 20
SPACE = LabelSpace(("red", "green", "blue", "yellow"), (Attribute("hat"),))
COLOURS = np.array([[230, 40, 40], [40, 230, 40], [40, 40, 230], [230, 230, 40]])
MODELS = {
    "convnet": {"widths": [8, 16]},
    "vit_tiny": {"width": 32, "depth": 2, "heads": 2, "patch_size": 8},
}


def patched(count, rng):
    """Noise, with a patch of the class's colour at a random place."""
    images = rng.integers(70, 186, (count, SIDE, SIDE, 3), dtype=np.uint8)
    labels, corners = np.arange(count) % 4, rng.integers(SIDE - PATCH + 1, size=(count, 2))
    for image, label, (y, x) in zip(images, labels, corners, strict=True):
        image[y : y + PATCH, x : x + PATCH] = COLOURS[label]
    return images, labels, corners


def built(kind, args, transform):
    size = [transform.height, transform.width]
    start = find_pretrained(ModelParams(type=kind, args=args, image_size=size))
    paddle.seed(0)
    config = ModelConfig(start.architecture, SPACE, transform, {})
    return config, Network(config)


def trained(kind):
    config, network = built(kind, MODELS[kind], Preprocessing(SIDE, SIDE))
    rate, rng = 0.02 if kind == "convnet" else 0.002, np.random.default_rng(0)
    optimizer = paddle.optimizer.Adam(rate, parameters=network.parameters())
    network.train()
    for _ in range(40):
        images, labels, _ = map(paddle.to_tensor, patched(16, rng))
        paddle.nn.functional.cross_entropy(network(images)[:, :4], labels).backward()
        optimizer.step()
        optimizer.clear_grad()
    network.eval()
    return config, network


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:When training")
@pytest.mark.parametrize("kind", MODELS)
def test_the_peak_lies_on_the_patch(kind):
    config, network = trained(kind)
    speed_up(network, fixed=True)  # as in evaluate
    images, labels, corners = patched(100, np.random.default_rng(1))
    maps = heat_maps(config, network, list(images), [(SPACE.class_spans[0], n) for n in labels])
    peaks = np.array([np.unravel_index(one.argmax(), one.shape) for one in maps])
    within = (peaks + 0.5) * SIDE / len(maps[0]) - corners
    hits = ((within >= 0) & (within <= PATCH)).all(axis=1).sum()
    print(f"{kind}: {hits} of 100")
    assert hits >= 90


def test_a_tags_yes_and_no_point_to_other_places():
    config, network = built("vit_tiny", MODELS["vit_tiny"], Preprocessing(SIDE, SIDE))
    [photo], _, _ = patched(1, np.random.default_rng(0))
    no, yes = heat_maps(config, network, [photo] * 2, [(SPACE.spans[0], 0), (SPACE.spans[0], 1)])
    assert np.corrcoef(no.ravel(), yes.ravel())[0, 1] < 0
    assert all(one.grad is None and not one.stop_gradient for one in network.parameters())


@pytest.mark.parametrize("kind", SMALL_BACKBONES)
def test_every_family_has_a_map_and_what_the_crop_cut_off_is_dark(kind):
    config, network = built(kind, SMALL_BACKBONES[kind]["args"], Preprocessing(36, 32, 1.0))
    speed_up(network, fixed=True)
    photo = np.random.default_rng(0).integers(256, size=(36, 96, 3), dtype=np.uint8)
    [cam] = heat_maps(config, network, [photo], [(SPACE.class_spans[0], 1)])
    assert cam.shape == (18, 48) and cam[:, 16:32].max() == 255
    assert not cam[:, :16].any() and not cam[:, 32:].any()
