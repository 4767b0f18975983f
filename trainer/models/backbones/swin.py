"""The Swin transformer (Liu et al. 2021), from timm or transformers.

Its maps are [images, rows, columns, channels]. The input's size is fixed, so padding, shifting and
cutting into windows are one gather, whose order is worked out here, once.
"""

import math
import re
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import nn

from ..tensors import Tensors
from .conversion import Rule, Size, numbered_blocks, renamed, with_joined_qkv, without_head
from .family import BackboneConfig, Family, HubConfig, require, timm_name, timm_pool
from .registry import SWIN, Args, SwinArgs
from .stack import Stack, drop_rates
from .vit import BLOCK_RULES, Block, check_patches

_TIMM_NAME = re.compile(r"(swin_(?:tiny|small|base|large))_patch4_window(\d+)_\d+")
_RULES: list[Rule] = [
    *BLOCK_RULES,
    (r"(relative_position_index|attn_mask)$", None),  # these follow from the size
    # transformers, to timm's names
    (r"^(swin\.)?(encoder\.)?", ""),
    (r"^embeddings\.patch_embeddings\.projection\.", "patch_embed.proj."),
    (r"^embeddings\.", "patch_embed."),
    (r"^layernorm\.", "norm."),
    # timm
    (r"^patch_embed\.", "stem."),
    (r"^norm\.", "top."),
    (r"(\.blocks\.\d+)\.", r"\1.block."),
    (r"\.relative_position_bias_table$", ".offset_bias"),
]


@dataclass(frozen=True)
class _Windows:
    """A grid's cells, numbered row by row. Padding has the number after the last."""

    shape: Size
    cells: np.ndarray  # [windows, area]
    places: np.ndarray  # [rows, columns]: where each cell is in `cells`, flattened
    mask: np.ndarray  # [windows, area, area]: keeps apart what the shift has wrapped round


def _windows(grid: Size, side: int, shifted: bool) -> _Windows:
    """A side of the grid that fits into one window is neither padded nor shifted."""
    shape = (min(side, grid[0]), min(side, grid[1]))
    shift = [side // 2 if shifted and length > side else 0 for length in grid]
    padded = _padded_cells(grid, shape)
    rows, columns = np.indices(padded.shape)
    regions = 2 * (rows < shift[0]) + (columns < shift[1])

    def cut(values: np.ndarray) -> np.ndarray:
        return _tiles(np.roll(values, [-step for step in shift], (0, 1)), shape)

    cells, regions = cut(padded), cut(regions)
    places = np.argsort(cells, axis=None)[: math.prod(grid)].reshape(grid)
    return _Windows(shape, cells, places, -100.0 * (regions[:, None] != regions[:, :, None]))


def _padded_cells(grid: Size, tile: Size) -> np.ndarray:
    padding = [(0, -length % step) for length, step in zip(grid, tile, strict=True)]
    count = math.prod(grid)
    return np.pad(np.arange(count).reshape(grid), padding, constant_values=count)


def _tiles(values: np.ndarray, tile: Size) -> np.ndarray:
    """[rows, columns] to [tiles, area], both row by row."""
    split = values.reshape(-1, tile[0], values.shape[1] // tile[1], tile[1])
    return split.swapaxes(1, 2).reshape(-1, math.prod(tile))


def _offsets(length: int, side: int) -> np.ndarray:
    """One-hot [length * length, 2 * side - 1]: how far a query lies past a key, along one side."""
    query, key = np.indices((length, length))
    return np.eye(2 * side - 1)[(query - key).ravel() + side - 1]


def _head_orders(windows: _Windows, heads: int) -> tuple[np.ndarray, np.ndarray]:
    """To [windows, 3 * heads, area], and from [windows, heads, area] to [rows, columns, heads].

    Transposes would do, but take five times as long as gathers on Paddle's CPU kernels.
    """
    count, area = windows.cells.shape
    stacked = np.arange(count * area * 3 * heads).reshape(count, area, -1)
    mixed = np.arange(count * heads * area).reshape(count, heads, area)
    return stacked.swapaxes(1, 2), mixed.swapaxes(1, 2).reshape(-1, heads)[windows.places]


class ChannelsLast(nn.Layer):
    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        return maps.transpose([0, 2, 3, 1])


class Gather(nn.Layer):
    """Of an image's `cells` rows of `width`, those in `order`: [images, *order.shape, width].

    The number `cells` gives a row of zeros.
    """

    def __init__(self, order: np.ndarray, cells: int, width: int) -> None:
        super().__init__()
        self._before, self._after = [-1, cells, width], [-1, *order.shape, width]
        self._pads = bool((order == cells).any())
        self.register_buffer("order", paddle.to_tensor(order.ravel(), "int64"), persistable=False)

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        rows = maps.reshape(self._before)
        if self._pads:
            rows = paddle.concat([rows, paddle.zeros_like(rows[:, :1])], axis=1)
        return paddle.gather(rows, self.order, axis=1).reshape(self._after)


class WindowAttention(nn.Layer):
    def __init__(self, grid: Size, width: int, heads: int, side: int, shifted: bool) -> None:
        super().__init__()
        windows = _windows(grid, side, shifted)
        by_head, by_cell = _head_orders(windows, heads)
        self._heads, self._head_width, self._offsets = heads, width // heads, 2 * side - 1
        self._window, self._masked = windows.shape, bool(windows.mask.any())
        # Flat, like any other bias, so that weight decay leaves it alone.
        shape, small = [heads * self._offsets**2], nn.initializer.Normal(std=0.02)
        self.offset_bias = self.create_parameter(shape, default_initializer=small)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.cut = Gather(windows.cells, math.prod(grid), width)
        self.by_head = Gather(by_head, by_head.size, self._head_width)
        self.by_cell = Gather(by_cell, windows.cells.size * heads, self._head_width)
        down, across = (_offsets(length, side) for length in windows.shape)
        for name, value in (("down", down), ("across", across.T), ("mask", windows.mask[:, None])):
            self.register_buffer(name, paddle.to_tensor(value, "float32"), persistable=False)

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        query, key, value = paddle.split(self.by_head(self.qkv(self.cut(maps))), 3, axis=2)
        scores = paddle.matmul(query * self._head_width**-0.5, key, transpose_y=True) + self._bias()
        mixed = paddle.matmul(nn.functional.softmax(scores), value)
        return self.proj(self.by_cell(mixed).flatten(3))

    def _bias(self) -> paddle.Tensor:
        # Products, where a lookup would add up its gradient on a GPU in no fixed order.
        heads, rows, columns = self._heads, self._window[0], self._window[1]
        table = self.offset_bias.reshape([heads, self._offsets, self._offsets])
        bias = paddle.matmul(paddle.matmul(self.down, table), self.across)
        bias = bias.reshape([heads, rows, rows, columns, columns]).transpose([0, 1, 3, 2, 4])
        bias = bias.reshape([heads, rows * columns, rows * columns])
        return bias + self.mask if self._masked else bias


def _merging(grid: Size, width: int) -> nn.Layer:
    """Each 2x2 cells become one, twice as wide. The weights expect them column by column."""
    cells = _tiles(_padded_cells(grid, (2, 2)), (2, 2))[:, [0, 2, 1, 3]]
    return nn.Sequential(
        ("cut", Gather(cells.reshape(*_halved(grid), 4), math.prod(grid), width)),
        ("flatten", nn.Flatten(3)),
        ("norm", nn.LayerNorm(4 * width)),
        ("reduction", nn.Linear(4 * width, 2 * width, bias_attr=False)),
    )


def _halved(grid: Size) -> Size:
    return -(-grid[0] // 2), -(-grid[1] // 2)


def _build(config: BackboneConfig) -> nn.Layer:
    args = SwinArgs(**config.args)
    width, patch = args.width, args.patch_size
    grid = (config.size[0] // patch, config.size[1] // patch)
    patches = nn.Conv2D(3, width, patch, patch)
    stem = nn.Sequential(("proj", patches), ("turn", ChannelsLast()), ("norm", nn.LayerNorm(width)))
    rates = iter(drop_rates(args.drop_path, sum(args.depths)))
    stages: list[list[nn.Layer]] = []
    for depth, heads in zip(args.depths, args.heads, strict=True):
        merging = [("merge", _merging(grid, width))] if stages else []
        grid, width = (_halved(grid), 2 * width) if stages else (grid, width)
        stages.append([])
        for index in range(depth):
            attention = WindowAttention(grid, width, heads, args.window, shifted=index % 2 == 1)
            block = Block(attention, round(width * args.mlp_ratio), False, 1e-5, next(rates))
            stages[-1].append(nn.Sequential(*([] if index else merging), ("block", block)))
    return Stack(stem, stages, top=nn.LayerNorm(width), data_format="NHWC")


def _read_config(config: HubConfig) -> tuple[str, Args] | None:
    if match := _TIMM_NAME.fullmatch(timm_name(config)):
        timm_pool(config, "avg")
        return match[1], {"window": int(match[2])}
    if config.get("model_type") != "swin":
        return None
    require(
        config, hidden_act="gelu", layer_norm_eps=1e-5, qkv_bias=True, use_absolute_embeddings=False
    )
    shape = {"width": config["embed_dim"], "depths": config["depths"], "heads": config["num_heads"]}
    kind = next((kind for kind, args in SWIN.items() if args == shape), "swin_tiny")
    stated = {name: config[name] for name in ("patch_size", "mlp_ratio")}
    return kind, shape | stated | {"window": config["window_size"]}


def _convert(tensors: Tensors, config: BackboneConfig) -> Tensors:
    tensors = with_joined_qkv(renamed(without_head(tensors), _RULES))
    # timm merges as a stage begins. transformers, like the paper's code, does so as one ends.
    later = int("layers.0.downsample.norm.weight" in tensors)
    merge = (r"^layers\.(\d+)\.downsample", lambda m: f"layers.{int(m[1]) + later}.blocks.0.merge")
    tensors = numbered_blocks(renamed(tensors, [merge]), r"^layers\.(\d+)\.blocks\.(\d+)\.")
    return {
        name: tensor.T.ravel() if name.endswith("offset_bias") else tensor  # from [offsets, heads]
        for name, tensor in tensors.items()
    }


FAMILY = Family("Swin", _build, _read_config, _convert, check_size=check_patches)
