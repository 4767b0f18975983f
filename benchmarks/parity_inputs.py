"""Generated pixels and weights: the same in the parity benchmark, its peers and the tests."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file


def made_images(height: int, width: int) -> np.ndarray:
    """uint8 [1, height, width, 3]: a coloured wave under noise."""
    rng = np.random.RandomState(0)  # unlike the newer Generator, its stream is frozen for good
    rows, columns, channels = np.ogrid[:height, :width, 1:4]
    wave = 128 + 90 * np.sin(rows * channels / 23 + columns / (5 * channels))
    return (wave + rng.randint(-30, 30, wave.shape)).astype(np.uint8)[None]


def made_tensor(name: str, shape: list[int]) -> np.ndarray:
    """Values at which each tensor matters, and activations neither vanish nor blow up."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("bias_table"):
        noise *= 2
    elif len(shape) in (2, 4):
        noise *= np.sqrt(3 / np.prod(shape[1:]))
    elif name.endswith(("weight", "running_var", "gamma", "lambda1", "layer_scale_parameter")):
        noise = 1 + 0.3 * noise
    else:
        noise *= 0.3
    return np.asarray(noise, np.int64 if name.endswith(("tracked", "index")) else np.float32)


def write_made_model(
    folder: Path,
    configs: Mapping[str, Any],
    shapes: Mapping[str, list[int]],
    gains: Mapping[str, float] | None = None,
) -> None:
    """A folder as the hub would serve it. `configs` holds its JSON files, by name.

    `gains` multiplies the tensors that it names.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name, config in configs.items():
        (folder / name).write_text(json.dumps(config))
    tensors = {name: made_tensor(name, shape) for name, shape in shapes.items()}
    for name, gain in (gains or {}).items():
        tensors[name] *= gain
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
