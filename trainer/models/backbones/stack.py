"""What backbones have in common: stages, blocks, shortcuts, stochastic depth and the layout.

A backbone maps normalised [images, 3, height, width] to [images, features]. Its `blocks`, in the
order of the forward pass, are what `model.freeze` and layer-wise rate decay count.
"""

from itertools import accumulate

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
    """A backbone whose maps shrink stage by stage. It supplies `stage_maps` and `pooled`."""

    def stage_maps(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        raise NotImplementedError

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        """The last stage's maps to [images, features]."""
        raise NotImplementedError

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.pooled(self.stage_maps(images)[-1])

    def features_by_depth(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        stages = self.stage_maps(images)[-_DEPTHS:]
        return [self.averaged(maps) for maps in stages[:-1]] + [self.pooled(stages[-1])]

    def features_by_band(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        stages, features = self.stage_maps(images)[-_DEPTHS:], []
        for maps in stages:
            features += self._bands(maps)
        return [*features, self.pooled(stages[-1])]

    def _bands(self, maps: paddle.Tensor) -> list[paddle.Tensor]:
        if self.data_format == "NCHW":
            return [self.averaged(maps[:, :, top:end]) for top, end in bands_of(maps.shape[2])]
        return [self.averaged(maps[:, top:end]) for top, end in bands_of(maps.shape[1])]


def run_stages(layers: list[nn.Layer], maps: paddle.Tensor) -> list[paddle.Tensor]:
    """Runs `layers` in turn. Gives the maps that enter each later strided one, and the last."""
    stages = []
    for index in range(len(layers)):
        if index > 0 and _is_strided(layers[index]):
            stages.append(maps)
        maps = layers[index](maps)
    return [*stages, maps]


@paddle.jit.not_to_static
def _is_strided(layer: nn.Layer) -> bool:
    inner = layer.sublayers(include_self=True)
    return any(isinstance(one, nn.Conv2D) and max(one._stride) > 1 for one in inner)


class Stack(Staged):
    """`top` finishes the last maps, and `head` their average. `data_format` is the blocks'."""

    def __init__(
        self,
        stem: nn.Layer,
        stages: list[list[nn.Layer]],
        top: nn.Layer | None = None,
        head: nn.Layer | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self.data_format = data_format
        self.stem = stem
        self.blocks = nn.Sequential(*(block for stage in stages for block in stage))
        self.top = nn.Identity() if top is None else top
        self.head = nn.Identity() if head is None else head
        self._stage_starts = set(accumulate(len(stage) for stage in stages[:-1]))

    def stage_maps(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        maps, stages = self.stem(images), []
        for index in range(len(self.blocks)):
            if index in self._stage_starts:
                stages.append(maps)
            maps = self.blocks[index](maps)
        return [*stages, self.top(maps)]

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


def drop_rates(last: float, blocks: int) -> list[float]:
    """Each block's rate of stochastic depth. It rises evenly from 0 at the first."""
    return [last * index / max(blocks - 1, 1) for index in range(blocks)]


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
    if freeze is True:
        return [backbone]
    if not freeze:
        return []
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
