"""Named arrays in safetensors files. No Paddle."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from trainer.core.errors import UserError

Tensors = dict[str, np.ndarray]


def read_tensors(path: Path) -> Tensors:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged, or is not a safetensors file ({error}).") from None


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    # Written by Python, so that a full disk is an ordinary OSError. safetensors reads an array's
    # memory as it lies, so a transposed view must be copied first.
    path.write_bytes(save({name: np.asarray(t, order="C") for name, t in tensors.items()}))
