"""Both sides of `int8.py`. Each imports its libraries late, as the other has none of them."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.answering import BATCH, answer, pace

Run = Callable[[np.ndarray], Any]


def _rates(settings: list[Run], side: int, seconds: float) -> dict[str, float]:
    """Images a second in batches and singly, each at the best of the settings."""
    pixels = np.random.default_rng(0).integers(256, size=(BATCH, side, side, 3), dtype=np.uint8)

    def rate(run: Run, count: int) -> float:
        return pace((len(run(pixels[:count])) for _ in itertools.count()), seconds)["rate"]

    counts = {"rate": BATCH, "single": 1}
    return {key: max(rate(run, count) for run in settings) for key, count in counts.items()}


def export(folder: str, seconds: float) -> dict[str, float]:
    from trainer.serving.manifest import read_manifest
    from trainer.serving.runners import open_runner

    manifest = read_manifest(Path(folder))
    run = open_runner(Path(folder), manifest, "cpu")
    side = manifest.preprocessing.height
    return _rates([lambda pixels: run(pixels).probabilities], side, seconds)


def timm_model(name: str, side: int, threads: int, half: bool, seconds: float) -> dict[str, float]:
    """With its weights cast once, which is quicker than autocast; a convnet in either layout."""
    import timm
    import torch

    torch.set_num_threads(threads)
    dtype, is_vit = torch.bfloat16 if half else torch.float32, name.startswith("vit")

    def laid_out(layout: Any) -> Run:
        model = timm.create_model(name, num_classes=5, **({"img_size": side} if is_vit else {}))
        model.eval().to(dtype, memory_format=layout)

        def run(pixels: np.ndarray) -> Any:
            images = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(dtype, memory_format=layout)
            return model((images - 114) / 58).softmax(1)

        return run

    layouts = [torch.contiguous_format, *([] if is_vit else [torch.channels_last])]
    settings = list(map(laid_out, layouts))
    with torch.inference_mode():
        rates = _rates(settings, side, seconds)
    return rates | {"native": torch.ops.mkldnn._is_mkldnn_bf16_supported()}


if __name__ == "__main__":
    answer(export, timm_model)
