"""timm on PyTorch, with the transforms, loader and optimizer that its own trainer would build."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import ImageDataset, create_loader, create_transform
from timm.optim import create_optimizer_v2

from benchmarks.answering import (
    BATCH,
    LEAST_AREA,
    answer,
    cpu_pace,
    labelled_files,
    noise_images,
    pace,
    product_pace,
    square_matrix,
)

_CROPS = {"scale": (LEAST_AREA, 1), "color_jitter": None, "interpolation": "bilinear"}


class _Photos(torch.utils.data.Dataset):
    transform: Any = None  # `create_loader` sets it

    def __init__(self, files: list[tuple[str, int]]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> tuple[Any, int]:
        path, label = self.files[number]
        return self.transform(Image.open(path).convert("RGB")), label


def train(
    photos: str,
    model: str,
    gpu: bool,
    threads: int,
    workers: int,
    half: bool,
    channels_last: bool,
    seconds: float,
) -> dict[str, float]:
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    device, files = torch.device("cuda" if gpu else "cpu"), labelled_files(photos)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = timm.create_model(model, num_classes=1 + max(label for _, label in files))
    network.to(device, memory_format=layout)
    optimizer = create_optimizer_v2(network, "adamw", lr=1e-3, weight_decay=0.05)
    loader = _loader(_Photos(files * 1000), 96, workers, device, is_training=True, **_CROPS)

    def updates() -> Iterator[int]:
        for images, labels in loader:
            with torch.autocast(device.type, torch.bfloat16, enabled=half):
                logits = network(images.contiguous(memory_format=layout)).float()
            loss = torch.nn.functional.cross_entropy(logits, labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()  # waits for a GPU
            yield len(labels)

    return pace(updates(), seconds)


def _loader(data: Any, side: int, workers: int, device: torch.device, **options: Any) -> Any:
    options |= {"num_workers": workers, "persistent_workers": workers > 0, "device": device}
    return create_loader(data, (3, side, side), BATCH, **options)


def load(photos: str, side: int) -> dict[str, float]:
    """One pass of a loader, with no workers and one thread, which costs timm the least CPU time."""
    torch.set_num_threads(1)
    loader = _loader(ImageDataset(photos), side, 0, torch.device("cpu"), interpolation="bilinear")
    return cpu_pace(photos, lambda: list(loader))


def predict(
    model: str, side: int, batch: int, half: bool, channels_last: bool, seconds: float
) -> dict[str, float]:
    """On all cores, from uint8 arrays of the input's size to lists of probabilities.

    With `half` the weights are cast once, which is quicker than autocast.
    """
    size = {"img_size": side} if model.startswith("vit") else {}
    dtype = torch.bfloat16 if half else torch.float32
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = timm.create_model(model, num_classes=5, **size).eval().to(dtype, memory_format=layout)
    images = noise_images(batch, side)

    def batches() -> Iterator[int]:
        while True:
            pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
            inputs = pixels.to(dtype, memory_format=layout).sub_(114).div_(58)
            yield len(network(inputs).float().softmax(1).tolist())

    with torch.inference_mode():
        return pace(batches(), seconds)


def feed(photos: str, seconds: float) -> dict[str, float]:
    """On one core, from files to uint8 crops: timm too leaves normalising to the device."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    files = _Photos(labelled_files(photos))
    files.transform = create_transform(224, is_training=True, use_prefetcher=True, **_CROPS)

    def crops() -> Iterator[int]:
        for number in itertools.cycle(range(len(files))):
            files[number]
            yield 1

    return pace(crops(), seconds)


def machine(gpu: bool, threads: int) -> dict[str, float]:
    """The best pace of a large float32 matrix product, and whether bfloat16 has instructions."""
    torch.set_num_threads(threads)
    square = torch.from_numpy(square_matrix(gpu))
    gflops = max(map(product_pace, [square.cuda()] if gpu else [square, square.numpy()]))
    native = torch.cuda.is_bf16_supported if gpu else torch.cpu._is_avx512_bf16_supported
    return {"gflops": gflops, "bfloat16": native()}


if __name__ == "__main__":
    answer(globals())
