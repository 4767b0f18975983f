"""A project folder as prepare and train leave it, made from arrays."""

import json
import shutil
from pathlib import Path

import numpy as np

from trainer.core.labels import Attribute, LabelSpace
from trainer.data import pack as pack_format
from trainer.data.pack import Contents, Pack, PackWriter
from trainer.evaluation.assess import assess
from trainer.evaluation.config import EvaluateParams
from trainer.metrics.eval_prediction import to_probabilities
from trainer.metrics.predictions import Predictions
from trainer.models.model_folder import Architecture, ModelConfig, write_model_config
from trainer.models.preprocessing import Preprocessing

SIDE = 12
MIXED = LabelSpace(
    ("ant", "bee", "cat", "dog", "eel", "fox"),
    (Attribute("hat"), Attribute("colour", ("Red", "Green", "Blue")), Attribute("bag")),
)


def made_labels(space, images, rng, unknown=0.1):
    sizes = [len(space.classes), *(len(a.values) or 2 for a in space.attributes)]
    labels = np.stack([rng.integers(0, s, images) if s else [-1] * images for s in sizes], axis=1)
    labels[:, 1:][rng.random((images, len(sizes) - 1)) < unknown] = -1
    return labels.astype(np.int32)


def made_logits(space, labels, rng, skill=2.0):
    """Noise, with a push towards the truth."""
    classes = labels[:, [0]] == np.arange(len(space.classes))
    push = np.concatenate([classes, space.attribute_truth(labels) == 1], axis=1)
    return (skill * (push - 0.5) + rng.normal(size=push.shape)).astype(np.float32)


def write_pack(space, labels, splits, names=None, groups=-1, slices=None):
    """artifacts/data under the current folder. `splits` gives each image's, as 0, 1 or 2."""
    folder, images, shape = Path("artifacts/data"), len(labels), (SIDE, SIDE, 3)
    names = names or [f"{i}.jpg" for i in range(images)]
    pixels = np.random.default_rng(0).integers(0, 256, (images, *shape), np.uint8)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    writer = PackWriter(folder, {"size": SIDE, "format": "raw"}, images)
    with writer.appending() as append:
        for row, data in enumerate(map(bytes, pixels)):
            append(row, data, shape, pack_format.short_digest(data))
    contents = Contents(names, space, "label", labels, splits, groups, slices or {}, 0)
    writer.finish(np.arange(images), contents)
    return Pack(folder)


def made_model_config(space):
    return ModelConfig(
        Architecture("convnet", {"widths": [4], "batch_norm": True, "dropout": 0.0}),
        space,
        Preprocessing(SIDE, SIDE),
        {},
    )


def evaluate(space, labels, logits, splits, names=None, groups=-1, slices=None, **params):
    """Run the stage on these logits in the current folder. Gives metrics/eval.json."""
    pack, config = (
        write_pack(space, labels, splits, names, groups, slices),
        made_model_config(space),
    )
    Path("artifacts/model").mkdir(exist_ok=True)
    write_model_config(Path("artifacts/model"), config)
    checked = EvaluateParams.model_validate({"temperature": 1.0} | params)
    assess(checked, config, pack, lambda split: logits[pack.rows(split)])
    return json.loads(Path("metrics/eval.json").read_bytes())


def made_predictions(space, labels, logits, groups=None, names=None):
    return Predictions.of(
        space,
        names or [f"{i:05}.jpg" for i in range(len(labels))],
        np.full(len(labels), -1, np.int32) if groups is None else groups,
        labels,
        [to_probabilities(space, logits)],
        np.full(len(space.attribute_names), 0.5),
    )
