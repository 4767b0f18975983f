"""Writing safetensors files."""

import tracemalloc

import numpy as np
from safetensors.numpy import save

from trainer.models.tensors import write_tensors


def test_the_bytes_are_those_of_safetensors_itself(tmp_path):
    values = np.arange(6).reshape(2, 3)
    dtypes = ["?", "f2", "f4", "f8", *(kind + size for kind in "iu" for size in "1248")]
    tensors = {f"{name}.{dtype}": values.astype(dtype) for dtype in dtypes for name in 'bé"A'}
    tensors |= {"turned": values.T, "scalar": np.array(1.5, "f4"), "empty": np.zeros((0, 2), "f4")}
    write_tensors(tmp_path / "file", tensors)
    expected = save({name: np.asarray(tensor, order="C") for name, tensor in tensors.items()})
    assert (tmp_path / "file").read_bytes() == expected


def test_writing_copies_no_tensor(tmp_path):
    tensor = np.ones((1000, 1000), np.float32)
    tracemalloc.start()
    write_tensors(tmp_path / "file", {"weight": tensor})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tensor.nbytes / 10
