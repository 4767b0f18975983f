"""Named arrays in safetensors files. No Paddle."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, deserialize, safe_open
from safetensors.numpy import load_file, save

from ..core.errors import UserError

Tensors = dict[str, np.ndarray]
_TYPES = {
    "BOOL": "?",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


def read_tensors(path: Path) -> Tensors:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            types = {file.get_slice(name).get_dtype() for name in names}
        if unknown := types - {"BF16", *_TYPES}:
            raise UserError(f"{path} holds tensors of type {min(unknown)}. Save them as float32.")
        return _read_with_bfloat16(path) if "BF16" in types else load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged, or is not a safetensors file ({error}).") from None


def _read_with_bfloat16(path: Path) -> Tensors:
    """NumPy has no bfloat16, so safetensors cannot hand it over as an array."""
    tensors = {}
    for name, raw in sorted(deserialize(path.read_bytes())):
        flat = np.frombuffer(raw["data"], _TYPES.get(raw["dtype"], "<u2"))
        if raw["dtype"] == "BF16":
            flat = from_bfloat16(flat)
        tensors[name] = flat.reshape(raw["shape"])
    return tensors


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    # Written by Python, so that a full disk is an ordinary OSError. safetensors reads an array's
    # memory as it lies, so a transposed view must be copied first.
    path.write_bytes(save({name: np.asarray(t, order="C") for name, t in tensors.items()}))
