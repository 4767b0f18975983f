"""What follows from a backbone's stages: its features, and those of several depths."""

import paddle
from paddle import nn

_DEPTHS = 4


class LaidOut(nn.Layer):
    """A layer that has to know which axis of its maps holds the channels."""

    data_format = "NCHW"

    def averaged(self, maps: paddle.Tensor) -> paddle.Tensor:
        return maps.mean(axis=[2, 3] if self.data_format == "NCHW" else [1, 2])


class Staged(LaidOut):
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
