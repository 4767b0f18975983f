"""The Swin transformer (Liu et al. 2021), from timm or transformers.

Its maps are [images, rows, columns, channels]. The input's size is fixed, so padding, shifting and
cutting into windows are one gather, whose order is worked out here, once.
"""

import math
import re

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


def _windows(grid: Size, window: Size, shift: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each window's cells, [windows, area], and a mask that parts what the shift has wrapped round.

    Cells are numbered row by row. Padding has the number after the last.
    """
    padding = [(0, -length % step) for length, step in zip(grid, window, strict=True)]
    count = math.prod(grid)
    padded = np.pad(np.arange(count).reshape(grid), padding, constant_values=count)
    rows, columns = np.indices(padded.shape)
    regions = 2 * (rows < shift[0]) + (columns < shift[1])
    both = np.roll([padded, regions], [-step for step in shift], (1, 2))
    tiled = both.reshape(2, -1, window[0], padded.shape[1] // window[1], window[1]).swapaxes(2, 3)
    cells, regions = tiled.reshape(2, -1, math.prod(window))
    return cells, -100.0 * (regions[:, None] != regions[:, :, None])


def _offsets(length: int, side: int) -> np.ndarray:
    """One-hot [length * length, 2 * side - 1]: how far a query lies past a key, along one side."""
    query, key = np.indices((length, length))
    return np.eye(2 * side - 1)[(query - key).ravel() + side - 1]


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
        # A side of the grid that fits into one window is neither padded nor shifted.
        self._window = min(side, grid[0]), min(side, grid[1])
        shift = [side // 2 if shifted and length > side else 0 for length in grid]
        cells, mask = _windows(grid, self._window, shift)
        self._heads, self._head_width, self._offsets = heads, width // heads, 2 * side - 1
        self._masked = bool(mask.any())
        # Flat, like any other bias, so that weight decay leaves it alone.
        shape, small = [heads * self._offsets**2], nn.initializer.Normal(std=0.02)
        self.offset_bias = self.create_parameter(shape, default_initializer=small)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.cut = Gather(cells, math.prod(grid), width)
        # To [windows, 3 * heads, area], and from [windows, heads, area] to [rows, columns, heads].
        # Transposes would do, but take five times as long as gathers on Paddle's CPU kernels.
        by_head = np.arange(cells.size * 3 * heads).reshape(*cells.shape, -1).swapaxes(1, 2)
        mixed = np.arange(cells.size * heads).reshape(len(cells), heads, -1).swapaxes(1, 2)
        places = np.argsort(cells, axis=None)[: math.prod(grid)].reshape(grid)
        self.by_head = Gather(by_head, by_head.size, self._head_width)
        self.by_cell = Gather(mixed.reshape(-1, heads)[places], mixed.size, self._head_width)
        down, across = (_offsets(length, side) for length in self._window)
        for name, value in (("down", down), ("across", across.T), ("mask", mask[:, None])):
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
    cells = _windows(grid, (2, 2), [0, 0])[0][:, [0, 2, 1, 3]]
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
    rates, blocks = drop_rates(args.drop_path, sum(args.depths)), list[nn.Layer]()
    for depth, heads in zip(args.depths, args.heads, strict=True):
        merging = [("merge", _merging(grid, width))] if blocks else []
        grid, width = (_halved(grid), 2 * width) if blocks else (grid, width)
        for index in range(depth):
            attention = WindowAttention(grid, width, heads, args.window, shifted=index % 2 == 1)
            block = Block(attention, round(width * args.mlp_ratio), False, 1e-5, next(rates))
            blocks.append(nn.Sequential(*([] if index else merging), ("block", block)))
    backbone = Stack(stem, blocks, nn.LayerNorm(width), nn.Identity())
    backbone.data_format = "NHWC"
    return backbone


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
