"""timm on PyTorch, with the transforms, loader and optimizer that its own trainer would build."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import create_loader, create_transform
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler

from benchmarks.answering import (
    BATCH,
    LEAST_AREA,
    answer,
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


class _Trainer:
    def __init__(
        self,
        photos: str,
        gpu: bool,
        workers: int,
        half: bool,
        channels_last: bool,
        pretrained: bool,
        model: str = "resnet18.a1_in1k",
    ) -> None:
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        self._photos, self._workers, self._half = photos, workers, half
        self._device = torch.device("cuda" if gpu else "cpu")
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        classes = 1 + max(label for _, label in labelled_files(photos, "train"))
        self.model = timm.create_model(model, pretrained, num_classes=classes)
        self.model.to(self._device, memory_format=self._layout)
        self.optimizer = create_optimizer_v2(self.model, "adamw", lr=1e-3, weight_decay=0.05)

    def loader(self, split: str, copies: int = 1) -> Any:
        return create_loader(
            _Photos(labelled_files(self._photos, split) * copies),
            (3, 96, 96),
            BATCH,
            is_training=split == "train",
            num_workers=self._workers,
            persistent_workers=self._workers > 0,
            device=self._device,
            **_CROPS,
        )

    def logits(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._half):
            return self.model(images.contiguous(memory_format=self._layout)).float()

    def update(self, images: torch.Tensor, labels: torch.Tensor) -> int:
        loss = torch.nn.functional.cross_entropy(self.logits(images), labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()  # waits for a GPU
        return len(labels)


def train(
    photos: str,
    gpu: bool,
    threads: int,
    workers: int,
    half: bool,
    channels_last: bool,
    seconds: float,
    model: str = "resnet18",
) -> dict[str, float]:
    torch.set_num_threads(threads)
    trainer = _Trainer(photos, gpu, workers, half, channels_last, False, model)
    return pace(itertools.starmap(trainer.update, trainer.loader("train", 1000)), seconds)


def finetune(photos: str, gpu: bool, threads: int, workers: int) -> dict[str, float]:
    """Three epochs from ImageNet weights, then the test split."""
    torch.set_num_threads(threads)
    trainer = _Trainer(photos, gpu, workers, half=False, channels_last=True, pretrained=True)
    loader = trainer.loader("train")
    updates = 3 * len(loader)
    schedule = CosineLRScheduler(trainer.optimizer, updates, warmup_t=updates // 10)
    for number, batch in enumerate(itertools.chain(loader, loader, loader)):
        schedule.step(number)
        trainer.update(*batch)
    trainer.model.eval()
    with torch.no_grad():
        hits = [trainer.logits(x).argmax(1) == y for x, y in trainer.loader("test")]
    return {"acc1": 100 * torch.cat(hits).float().mean().item()}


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


def fetch() -> dict[str, float]:
    timm.create_model("resnet18.a1_in1k", pretrained=True)
    return {}


def feed(photos: str, seconds: float) -> dict[str, float]:
    """On one core, from files to uint8 crops: timm too leaves normalising to the device."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    files = _Photos(labelled_files(photos, "train"))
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
    answer(train, finetune, predict, fetch, feed, machine)
