"""Model folders with random weights, and image files, for the serving tests."""

import numpy as np
import paddle
from PIL import Image

from trainer.core.labels import Attribute, LabelSpace
from trainer.inference.decisions import Decisions
from trainer.inference.model import packed_pixels
from trainer.models.config import ModelParams
from trainer.models.model_folder import ModelConfig
from trainer.models.network import Network
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import save_model, weights_of

SPACE = LabelSpace(
    ("=cat", "dog, old", "魚"),
    (Attribute("hat"), Attribute("colour", ("Red", "Blue;Green")), Attribute("bag")),
)
ARGS = {
    "convnet": {"widths": [4, 8]},
    "resnet18": {},
    "vit_tiny": {"width": 32, "depth": 2, "heads": 2, "patch_size": 8},
}
TUNED = Decisions(
    np.array([0.3, 0.5, 0.5, 0.8]), {"label": 2.0, "binary": 0.7, "many_valued": 1.5}
).to_json(SPACE)


def write_images(folder, count=6):
    folder.mkdir(parents=True, exist_ok=True)
    rng, files = np.random.default_rng(0), []
    for number in range(count):
        blocks = Image.fromarray(rng.integers(0, 256, (3, 3, 3), np.uint8))
        files.append(folder / f"{number:02}.{'png' if number % 2 else 'jpg'}")
        blocks.resize((30 + 17 * number, 90 - 2 * number)).save(files[-1])
    return files


def write_model(folder, images, kind="convnet", decisions=TUNED, space=SPACE):
    """A model whose logits on `images` have mean 0 and spread 1, so that decisions differ."""
    start = find_pretrained(ModelParams(type=kind, args=ARGS[kind], image_size=[32, 24]))
    pack = {"size": 40, "format": "jpeg", "quality": 90}
    config = ModelConfig(
        start.architecture, space, Preprocessing(32, 24, 0.9), pack, decisions=decisions
    )
    paddle.seed(0)
    network = Network(config)
    network.eval()
    pixels = np.stack([config.preprocessing(packed_pixels(pack, file)) for file in images])
    logits = network(paddle.to_tensor(pixels)).numpy()
    weights = weights_of(network)
    weights["head.weight"] /= logits.std(axis=0)
    weights["head.bias"] -= logits.mean(axis=0) / logits.std(axis=0)
    save_model(folder, config, weights, {})
    return folder
