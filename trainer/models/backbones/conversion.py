"""The steps from other libraries' tensors to a backbone's own names and layouts. No Paddle."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from ...core.errors import UserError
from ..tensors import Tensors

Size = tuple[int, int]  # rows and columns, of pixels or of patches
# A pattern and what replaces it. None leaves the tensor behind.
Rule = tuple[str, str | Callable[[re.Match[str]], str] | None]


def renamed(tensors: Tensors, rules: Sequence[Rule]) -> Tensors:
    """Applies the rules in turn. A name that none knows stays, for the strict load to report."""
    result: Tensors = {}
    for original, tensor in tensors.items():
        name = original
        for pattern, replacement in rules:
            if replacement is not None:
                name = re.sub(pattern, replacement, name)
            elif re.search(pattern, name):
                break
        else:
            if name in result:
                raise UserError(f"'{original}' and another tensor both give {name}.")
            result[name] = tensor
    return result


def in_paddle_layout(tensors: Tensors, from_torch: bool) -> Tensors:
    """BatchNorm's statistics under Paddle's names, and each linear layer as [in, out]."""
    rules = [
        (r"num_batches_tracked$", None),
        (r"running_mean$", "_mean"),
        (r"running_var$", "_variance"),
    ]
    return {
        name: tensor.T if from_torch and tensor.ndim == 2 and name.endswith("weight") else tensor
        for name, tensor in renamed(tensors, rules).items()
    }


def without_head(tensors: Tensors) -> Tensors:
    return renamed(tensors, [(r"^(fc|head|classifier)\.", None)])


def with_joined_qkv(tensors: Tensors) -> Tensors:
    """transformers keeps attention's query, key and value apart."""
    tensors = dict(tensors)
    for name in [name for name in tensors if ".attn.query." in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        if all(part in tensors and tensors[part].shape == tensors[name].shape for part in parts):
            joined = np.concatenate([tensors.pop(part) for part in parts], axis=-1)
            tensors[name.replace("query", "qkv")] = joined
    return tensors


def numbered_blocks(tensors: Tensors, pattern: str) -> Tensors:
    """Blocks counted stage by stage become `blocks.N.`. `pattern` captures the two numbers."""
    found = filter(None, map(re.compile(pattern).match, tensors))
    places = sorted({one.groups() for one in found}, key=lambda place: [*map(int, place)])
    return renamed(tensors, [(pattern, lambda one: f"blocks.{places.index(one.groups())}.")])


def as_linear(tensors: Tensors, pattern: str) -> Tensors:
    """The 1x1 convolutions whose names hold `pattern`, as linear layers."""
    return {
        name: tensor[:, :, 0, 0].T
        if re.search(pattern, name) and tensor.shape[2:] == (1, 1)
        else tensor
        for name, tensor in tensors.items()
    }


def resize_positions(table: np.ndarray, old: Size, new: Size, antialias: bool) -> np.ndarray:
    """Position embeddings [1, 1 + patches, width] for another grid of patches. Bicubic."""
    if old == new:
        return table
    grid = table[0, 1:].reshape(*old, -1).astype(np.float64)
    # einsum adds in a fixed order, which a BLAS on several threads need not.
    grid = np.einsum("ia,abw->ibw", _cubic(old[0], new[0], antialias), grid)
    grid = np.einsum("jb,ibw->ijw", _cubic(old[1], new[1], antialias), grid)
    patches = grid.reshape(1, new[0] * new[1], -1)
    return np.concatenate([table[:, :1], patches], axis=1).astype(np.float32)


def _cubic(old: int, new: int, antialias: bool) -> np.ndarray:
    """[new, old] weights of Keys' cubic convolution, with samples at the centres of their cells."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if antialias:  # the kernel widens as the grid shrinks, and is cut off at the edges
        weights = _keys((np.arange(old) - centres) / max(old / new, 1), -0.5)
        return weights / weights.sum(axis=1, keepdims=True)
    taps = np.arange(-2, old + 2)  # those beyond an edge repeat the edge
    weights = np.zeros((old, new))
    np.add.at(weights, taps.clip(0, old - 1), _keys(taps - centres, -0.75).T)
    return weights.T


def _keys(distance: np.ndarray, a: float) -> np.ndarray:
    x = np.abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.select([x <= 1, x < 2], [near, far], 0)
