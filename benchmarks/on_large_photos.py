"""The contenders of `large_photos`. Each imports a library that the other's Python lacks."""

import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.answering import BATCH, answer, labelled_files


def _rate(photos: str, work: Callable[[], object]) -> dict[str, float]:
    began = time.process_time()
    work()
    return {"rate": len(labelled_files(photos, "train")) / (time.process_time() - began)}


def load(photos: str, side: int) -> dict[str, float]:
    """With no workers and one thread, which costs timm the least CPU time."""
    import torch
    from timm.data import ImageDataset, create_loader

    torch.set_num_threads(1)
    loader = create_loader(
        ImageDataset(photos),
        (3, side, side),
        BATCH,
        interpolation="bilinear",
        num_workers=0,
        persistent_workers=False,
        device=torch.device("cpu"),
    )
    return _rate(photos, lambda: list(loader))


def pack(photos: str, out: str) -> dict[str, float]:
    """All of prepare, with no cache."""
    from trainer.ingest.config import DataParams
    from trainer.ingest.prepare import prepare

    params = DataParams(path=photos, labels="labels.csv")
    return _rate(photos, lambda: prepare(params, Path(out), Path(f"{out}.json")))


def predict(photos: str, model: str) -> dict[str, float]:
    from trainer.serving.predictor import Predictor

    predictor = Predictor(model, device="cpu")
    files = [file for file, _ in labelled_files(photos, "train")]
    predictor.predict(files[0])
    return _rate(photos, lambda: list(predictor.predict_many(files)))


if __name__ == "__main__":
    answer(load, pack, predict)
