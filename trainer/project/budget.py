"""How long a first run takes on this machine, and the best frozen backbone that fits. No Paddle."""

import math
import shutil
import timeit
from dataclasses import dataclass
from importlib.metadata import distributions

import numpy as np

from ..core.threads import core_count
from ..models.pretrained.hub_config import CONFIG_FILE, TENSORS_FILE

PATCH = 14  # DINOv2's, in pixels
_BLOCKS = 12
_GPU_GFLOPS = 3_000  # in float32; assumed, for a modest card
# Fitted to whole runs on an AMD EPYC. The elementwise part gains nothing from quicker products.
_OVER_SMALL_PRODUCTS = 1.9
_ELEMENTWISE_GFLOPS = 220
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
    one_core = 1 / (1 / (_OVER_SMALL_PRODUCTS * _product_gflops()) + 1 / _ELEMENTWISE_GFLOPS)
    return Machine(cores, one_core * cores**0.85)


def _product_gflops() -> float:
    """Products this small stay on one thread, and the best of many turns ignores other jobs."""
    left, right = np.ones((100, 64, 64), np.float32), np.ones((64, 64), np.float32)
    out = np.empty_like(left)
    seconds = min(timeit.repeat(lambda: np.matmul(left, right, out=out), number=1, repeat=100))
    return 2 * left.size * 64 / seconds / 1e9


def is_cached(pretrained: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    files = (CONFIG_FILE, TENSORS_FILE)
    return all(isinstance(try_to_load_from_cache(pretrained, file), str) for file in files)


def is_available(pretrained: str) -> bool:
    """False where the hub is switched off, and its cache lacks these weights. It asks no host."""
    from huggingface_hub import constants

    return not constants.HF_HUB_OFFLINE or is_cached(pretrained)


def duration(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    if minutes >= 120:
        return f"{round(minutes / 60):,} hours"
    return "1 minute" if minutes == 1 else f"{minutes} minutes"
