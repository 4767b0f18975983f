"""What backbones have in common: stages, blocks, shortcuts, stochastic depth and the layout.

A backbone maps normalised [images, 3, height, width] to [images, features]. Its `blocks`, in the
order of the forward pass, are what `model.freeze` and layer-wise rate decay count.
"""

from collections.abc import Callable, Iterable, Iterator

import paddle
from paddle import nn
from paddle.nn import functional as F

from ...core.errors import UserError

_DEPTHS, _BANDS = 4, 4


def bands_of(rows: int) -> list[tuple[int, int]]:
    """Each horizontal band's first row, and the row after its last. Neighbours may share one."""
    return [(band * rows // _BANDS, -(-(band + 1) * rows // _BANDS)) for band in range(_BANDS)]


class LayoutAware(nn.Layer):
    """A layer that has to know which axis of its maps holds the channels."""

    data_format = "NCHW"

    def averaged(self, maps: paddle.Tensor) -> paddle.Tensor:
        return maps.mean(axis=[2, 3] if self.data_format == "NCHW" else [1, 2])


class Staged(LayoutAware):
    """A backbone whose maps shrink stage by stage. It names its layers to `follow`."""

    pooled: Callable[[paddle.Tensor], paddle.Tensor]  # the last maps to [images, features]

    def follow(self, layers: Iterable[nn.Layer]) -> None:
        """They run in turn. Each later one that shrinks the maps begins a stage."""
        self._path = list(layers)
        self._starts = {index for index, one in enumerate(self._path) if index and _shrinks(one)}

    def stage_maps(self, maps: paddle.Tensor) -> list[paddle.Tensor]:
        """Those of the last few stages."""
        stages = []
        for index in range(len(self._path)):
            if index in self._starts:
                stages.append(maps)
            maps = self._path[index](maps)
        return [*stages, maps][-_DEPTHS:]

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.pooled(self.stage_maps(images)[-1])

    def features_by_depth(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        stages = self.stage_maps(images)
        return [self.averaged(maps) for maps in stages[:-1]] + [self.pooled(stages[-1])]

    def features_by_band(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        stages, axis = self.stage_maps(images), self.data_format.index("H")
        bands = [
            self.averaged(paddle.slice(maps, [axis], [top], [end]))
            for maps in stages
            for top, end in bands_of(maps.shape[axis])
        ]
        return [*bands, self.pooled(stages[-1])]

    def features_by_patch(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        maps = self.stage_maps(images)[-1]
        places = maps.transpose([0, 2, 3, 1]) if self.data_format == "NCHW" else maps
        return [places.flatten(1, 2), self.pooled(maps)]


def _shrinks(layer: nn.Layer) -> bool:
    """By a strided convolution, or as Swin does, by a layer called `merge`."""
    convolutions = (one for one in layer.sublayers(include_self=True) if isinstance(one, nn.Conv2D))
    return hasattr(layer, "merge") or any(max(one._stride) > 1 for one in convolutions)


class Stack(Staged):
    """`top` finishes the last maps, and `head` their average."""

    def __init__(
        self, stem: nn.Layer, blocks: list[nn.Layer], top: nn.Layer, head: nn.Layer
    ) -> None:
        super().__init__()
        self.stem, self.blocks, self.top, self.head = stem, nn.Sequential(*blocks), top, head
        self.follow([stem, *blocks, top])

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.averaged(maps))


class Residual(nn.Sequential):
    def __init__(self, drop_rate: float, *layers: tuple[str, nn.Layer]) -> None:
        super().__init__(*layers)
        self._drop_rate = drop_rate

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        branch = nn.Sequential.forward(self, maps)
        return maps + drop_path(branch, self._drop_rate if self.training else 0)


def drop_path(branch: paddle.Tensor, rate: float) -> paddle.Tensor:
    """Stochastic depth: this fraction of the images skips the whole branch. It has 3 or 4 axes."""
    if rate == 0:
        return branch
    corner = branch[:, :1, :1] if branch.ndim == 3 else branch[:, :1, :1, :1]
    return branch * F.dropout(paddle.ones_like(corner), rate)


def drop_rates(last: float, blocks: int) -> Iterator[float]:
    """Each block's rate of stochastic depth. It rises evenly from 0 at the first."""
    return (last * index / max(blocks - 1, 1) for index in range(blocks))


class LayerScale(nn.Layer):
    def __init__(self, width: int, start: float = 1) -> None:
        super().__init__()
        constant = nn.initializer.Constant(start)
        self.gamma = self.create_parameter([width], default_initializer=constant)

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        return tokens * self.gamma


def layers_by_depth(backbone: nn.Layer, key: str) -> list[list[nn.Layer]]:
    """All that comes before the first block, then each block. `key` is the param that asks."""
    blocks = list(getattr(backbone, "blocks", ()))
    if not blocks:
        raise UserError(
            f"{key} counts the backbone's blocks, and it has no attribute `blocks`. "
            "Give it one: a Sequential or a LayerList, in the order of the forward pass."
        )
    stem: list[nn.Layer] = []
    for layer in backbone.sublayers(include_self=True):
        if layer is blocks[0]:
            break
        if not any(inner is blocks[0] for inner in layer.sublayers()):
            stem.append(layer)
        elif own := layer.parameters(include_sublayers=False):
            stem.append(nn.ParameterList(own))  # such as a class token, held by no smaller layer
    return [stem, *([block] for block in blocks)]


def frozen_layers(backbone: nn.Layer, freeze: bool | int) -> list[nn.Layer]:
    """The layers that `model.freeze` holds still: none, all, or the stem and the first blocks."""
    if freeze is True or not freeze:
        return [backbone] if freeze else []
    depths = layers_by_depth(backbone, "model.freeze")
    if freeze >= len(depths):
        raise UserError(
            f"model.freeze: {freeze} is more than the backbone's {len(depths) - 1} blocks. "
            "To freeze all of it, write true."
        )
    return [layer for layers in depths[: freeze + 1] for layer in layers]


def suits_channels_last(backbone: nn.Layer, repeatable: bool) -> bool:
    # In NHWC, CUDA adds up a depthwise filter's gradient in no fixed order.
    depthwise = any(getattr(layer, "_groups", 1) > 1 for layer in backbone.sublayers())
    # A user's backbone may index or join its maps by axis, so only built-in ones are switched.
    built_in = type(backbone).__module__.startswith(f"{__package__}.")
    convnet = built_in and isinstance(backbone, LayoutAware) and backbone.data_format == "NCHW"
    return convnet and not (repeatable and depthwise)


def set_channels_last(backbone: nn.Layer) -> None:
    """paddle.vision's models take no layout, so it is set in their layers afterwards.

    Paddle's filters have one shape in both layouts, so weights and checkpoints do not change.
    """
    for layer in backbone.sublayers(include_self=True):
        if isinstance(layer, nn.Conv2D):
            layer._data_format, layer._channel_dim = "NHWC", 3
        elif isinstance(layer, nn.BatchNorm2D | nn.AdaptiveAvgPool2D):
            layer._data_format = "NHWC"
        elif isinstance(layer, nn.MaxPool2D | LayoutAware):
            layer.data_format = "NHWC"
