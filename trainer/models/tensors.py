"""Named arrays in safetensors files. No Paddle."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, deserialize, safe_open
from safetensors.numpy import load_file

from ..core.errors import UserError

Tensors = dict[str, np.ndarray]
# In the order in which safetensors lays them out.
_NUMBERS = ["U64", "I64", "F64", "F32", "U32", "I32", "F16", "U16", "I16", "I8", "U8"]
_TYPES = {name: f"<{name[0].lower()}{int(name[1:]) // 8}" for name in _NUMBERS} | {"BOOL": "?"}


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
    """The bytes that safetensors' `save` gives.

    That holds them twice in memory, and with its `save_file` a full disk is no OSError.
    """
    order, codes = [np.dtype(dtype) for dtype in _TYPES.values()], list(_TYPES)
    header, end = {}, 0
    for place, name in sorted((order.index(t.dtype), name) for name, t in tensors.items()):
        start, end, shape = end, end + tensors[name].nbytes, tensors[name].shape
        header[name] = {"dtype": codes[place], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(tensors[name].ravel().data for name in header)
