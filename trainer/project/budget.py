"""How long a first run takes on this machine, and the best frozen backbone that fits. No Paddle."""

import math
import shutil
from dataclasses import dataclass
from importlib.metadata import distributions

import cv2

from ..core.threads import core_count

PATCH = 14  # DINOv2's, in pixels
_BLOCKS = 12
_GPU_GFLOPS = 3_000  # in float32; assumed, for a modest card
# Of one core, by OpenCV's number for its instruction set: AVX-512, AVX2, and any other. The first
# is fitted to whole runs on an AMD EPYC. Timing the machine would make the params follow its load.
_CORE_GFLOPS, _PLAIN_CORE_GFLOPS = {13: 97, 11: 72}, 40
_SECONDS_TO_START = 25  # DVC, four stages, and loading the weights twice
_SECONDS_AN_IMAGE = 0.004  # on one core: packing, the head's epochs, scoring
_SECONDS_A_MEGAPIXEL = 0.005


@dataclass(frozen=True)
class Backbone:
    pretrained: str
    width: int
    megabytes: int

    def gflop(self, size: list[int]) -> float:
        """For one image of this height and width."""
        tokens = 1 + math.prod(size) // PATCH**2
        return _BLOCKS * tokens * (24 * self.width**2 + 4 * tokens * self.width) / 1e9


SMALL = Backbone("facebook/dinov2-small", 384, 88)
BASE = Backbone("facebook/dinov2-base", 768, 346)
# Backbones and the sides of their inputs, worst and cheapest first.
LADDER = (
    *((SMALL, side) for side in (56, 70, 84, 98, 112, 140, 168)),
    *((BASE, side) for side in (126, 168, 224)),
)


@dataclass(frozen=True)
class Machine:
    cores: int
    gflops: float  # that a transformer reaches, on all the cores or on the GPU
    gpu: bool = False

    def __str__(self) -> str:
        if self.gpu:
            return "a modest GPU"
        return (
            "this machine's one core" if self.cores == 1 else f"this machine's {self.cores} cores"
        )

    def seconds_to_prepare(self, images: int, size: tuple[int, int]) -> float:
        """All of a first run that does not depend on the backbone."""
        decoding = math.prod(size) / 1e6 * _SECONDS_A_MEGAPIXEL / self.cores
        return _SECONDS_TO_START + images * (_SECONDS_AN_IMAGE + decoding)


def this_machine() -> Machine:
    cores = core_count()
    if shutil.which("nvidia-smi") and any(distributions(name="paddlepaddle-gpu")):
        return Machine(cores, _GPU_GFLOPS, gpu=True)
    speeds = [gflops for kind, gflops in _CORE_GFLOPS.items() if cv2.checkHardwareSupport(kind)]
    return Machine(cores, max(speeds, default=_PLAIN_CORE_GFLOPS) * cores**0.85)


def duration(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    if minutes >= 120:
        return f"{round(minutes / 60):,} hours"
    return "1 minute" if minutes == 1 else f"{minutes} minutes"
