"""Named arrays in .safetensors and .pdparams files. No Paddle."""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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
_NAME_TABLE = "StructuredToParameterName@@"
_PICKLED_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "b1")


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
            flat = _from_bfloat16(flat)
        tensors[name] = flat.reshape(raw["shape"])
    return tensors


def _from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    # Written by Python, so that a full disk is an ordinary OSError. safetensors reads an array's
    # memory as it lies, so a transposed view must be copied first.
    path.write_bytes(save({name: np.asarray(t, order="C") for name, t in tensors.items()}))


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if code not in _PICKLED_TYPES:
            raise pickle.UnpicklingError(f"it holds an array of type {code!r}")
        self.code, self.order = code, "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"


class _Array:
    def __init__(self, *_: object) -> None:
        self.value: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        data = data.encode("latin1") if isinstance(data, str) else data
        flat = np.frombuffer(data, dtype.order + dtype.code)
        flat = _from_bfloat16(flat) if dtype.code == "u2" else flat  # as Paddle stores bfloat16
        self.value = flat.reshape(shape, order="F" if fortran else "C")


class _Reader(pickle.Unpickler):
    """Answers the few names that a saved state dict uses with inert stand-ins, and no others."""

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy._core.multiarray._reconstruct": _Array,
            "numpy.ndarray": None,
            "numpy.dtype": _Dtype,
            "collections.OrderedDict": OrderedDict,
            "builtins.tuple": tuple,
            "__builtin__.tuple": tuple,
            "_codecs.encode": lambda text, _: text,
        }
        if f"{module}.{name}" not in stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return stand_ins[f"{module}.{name}"]


def read_pdparams(path: Path) -> Tensors:
    """The file is a pickle. Nothing that it names is run."""
    with path.open("rb") as file:
        try:
            saved = _Reader(file, encoding="latin1").load()
            return {str(k): _tensor(k, value) for k, value in saved.items() if k != _NAME_TABLE}
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(
                f"{path} is not a plain state dict ({error}). Nothing in it was run. "
                "Save it again with paddle.save(model.state_dict(), path)."
            ) from None


def _tensor(name: object, value: Any) -> np.ndarray:
    array = value[-1] if isinstance(value, tuple) else value  # a Tensor is (its name, its array)
    if not isinstance(array, _Array) or array.value is None:
        raise pickle.UnpicklingError(f"{name!r} is not a tensor")
    return array.value
