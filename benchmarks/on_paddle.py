"""A plain training loop on Paddle as installed, with nothing of Oarlock's."""

import os
from collections.abc import Iterator

from PIL import Image

from benchmarks.answering import BATCH, LEAST_AREA, answer, labelled_files, pace


def train(photos: str, gpu: bool, threads: int, workers: int, seconds: float) -> dict[str, float]:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    import paddle
    from paddle.vision import models, transforms

    paddle.base.core.set_num_threads(threads)
    paddle.set_device("gpu" if gpu else "cpu")
    files = labelled_files(photos) * 1000
    crop = transforms.RandomResizedCrop(96, (LEAST_AREA, 1))
    scale = transforms.Normalize(127.5, 127.5)
    steps = [crop, transforms.RandomHorizontalFlip(), transforms.Transpose(), scale]
    transform = transforms.Compose(steps)

    class Photos(paddle.io.Dataset):
        def __len__(self) -> int:
            return len(files)

        def __getitem__(self, number: int) -> tuple[object, int]:
            path, label = files[number]
            return transform(Image.open(path).convert("RGB")), label

    model = models.resnet18(num_classes=1 + max(label for _, label in files))
    optimizer = paddle.optimizer.AdamW(1e-3, parameters=model.parameters(), weight_decay=0.05)
    loader = paddle.io.DataLoader(Photos(), batch_size=BATCH, shuffle=True, num_workers=workers)

    def updates() -> Iterator[int]:
        for images, labels in loader:
            loss = paddle.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            loss.numpy()  # waits for a GPU
            yield len(labels)

    return pace(updates(), seconds)


if __name__ == "__main__":
    answer(globals())
