"""Preparing boxes, against only decoding each photo once and resizing its crops.

    python -m benchmarks.boxes 10000

The photos are made here: 1920 x 1080 JPEG files, each with 20 upright boxes in a COCO file. Both
sides are in CPU seconds, so that the number of cores does not count.
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare

SIZE = 64  # data.pack.size


def make(folder: Path, count: int) -> list[np.ndarray]:
    """Each photo's boxes, as [20, 4] of left, top, width and height."""
    rng, every = np.random.default_rng(0), []
    grain = rng.integers(0, 12, (1080, 1920, 3), np.uint8)
    for number in range(count):
        scene = cv2.resize(rng.integers(0, 240, (45, 80, 3), np.uint8), (1920, 1080))
        cv2.imwrite(str(folder / f"{number}.jpg"), scene + grain, [cv2.IMWRITE_JPEG_QUALITY, 90])
        widths = rng.integers(70, 200, 20)
        every.append(np.stack([*rng.integers(0, (1720, 680), (20, 2)).T, widths, 2 * widths], 1))
    content = {
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)],
        "annotations": [
            {"image_id": number, "category_id": place % 3, "bbox": box}
            for number, boxes in enumerate(every)
            for place, box in enumerate(boxes.tolist())
        ],
    }
    (folder / "coco.json").write_text(json.dumps(content))
    return every


def decode_and_resize(data: Path, every: list[np.ndarray], numbers: range) -> float:
    start = time.process_time()
    for number in numbers:
        photo = Image.open(data / f"{number}.jpg").convert("RGB")
        for x, y, width, height in every[number].tolist():
            crop = photo.crop((x, y, x + width, y + height))
            np.array(crop.resize((SIZE, 2 * SIZE), Image.Resampling.BICUBIC))
    return time.process_time() - start


def measure(count: int, scratch: Path) -> None:
    (data := scratch / "data").mkdir()
    every = make(data, count)
    # Half before prepare and half after it, since a shared machine's speed drifts.
    floor, start = decode_and_resize(data, every, range(0, count, 2)), time.process_time()
    os.environ["DVC_ROOT"] = str(scratch)  # for an empty pixel cache, which prepare fills
    params = {"path": str(data), "labels": "coco.json", "pack": {"size": SIZE}}
    prepare(DataParams.model_validate(params), scratch / "pack", scratch / "data.json", None, 20)
    taken, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    floor += decode_and_resize(data, every, range(1, count, 2))
    print(f"{count:,} photos: {taken:.1f} s against {floor:.1f} s, {taken / floor:.2f} times.")
    print(f"Peak memory: {peak / 1e6:.2f} GB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(int(sys.argv[1]), Path(folder))
