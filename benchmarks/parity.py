"""Compare Oarlock's backbones with timm's and transformers', on the same weights and pixels.

Each side reads the architecture, mean and std from the weights' own files. The figure is the
largest absolute difference in the features that reach the head. It fails above 1e-4.

The cases are those in tests/models/references. Weights are a hub id, or else generated ones in a
peer's naming: 'timm NAME [POOL]' or 'transformers CLASS'.
"""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from benchmarks.parity_inputs import made_images
from trainer.core.labels import LabelSpace
from trainer.models.config import ModelParams
from trainer.models.model_folder import ModelConfig
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.runtime.startup import load_paddle

ROOT = Path(__file__).resolve().parents[1]
REFERENCES = ROOT / "tests" / "models" / "references"
TOLERANCE = 1e-4
PHOTOS = 8


def oarlock_features(pretrained: str, images: np.ndarray) -> np.ndarray:
    load_paddle()
    import paddle

    from trainer.models.store import start_network

    size = list(images.shape[1:3])
    start = find_pretrained(ModelParams(type="auto", pretrained=pretrained, image_size=size))
    network = start_network(
        ModelConfig(start.architecture, LabelSpace(("a",)), Preprocessing(size[0], size[1]), {}),
        start,
        0,
    )
    with paddle.no_grad():
        return network.features(paddle.to_tensor(images)).numpy()


def read_photos(folder: Path | None, height: int, width: int) -> list[np.ndarray]:
    if folder is None:
        return []
    files = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not files:
        raise click.UsageError(f"{folder} holds no JPEG or PNG file.")
    chosen = files[:: max(len(files) // PHOTOS, 1)][:PHOTOS]
    return [
        Preprocessing(height, width)(np.asarray(Image.open(file).convert("RGB"))) for file in chosen
    ]


def write_reference(model: str, size: list[int], answer: dict[str, Any]) -> None:
    """Keeps the generated image's features only: the photos are not the project's."""
    features = [round(value, 5) for value in answer["features"][0]]
    about = {"model": model, "size": size} | answer | {"features": features}
    name = f"{model.replace('/', '-').replace(' ', '-')}-{size[0]}x{size[1]}.json"
    REFERENCES.mkdir(exist_ok=True)
    (REFERENCES / name).write_text(json.dumps(about, separators=(",", ":")) + "\n")


@click.command(help=__doc__)
@click.option("--peers", required=True, help="The Python that has benchmarks/peers.txt installed.")
@click.option("--photos", type=click.Path(exists=True, path_type=Path), help="A folder of photos.")
@click.option("--write-references", is_flag=True, help="Renew tests/models/references.")
@click.option("--only", default="", help="Only the weights whose names hold this pattern.")
@click.option("--also", multiple=True, type=(str, int, int), help="WEIGHTS HEIGHT WIDTH to add.")
def main(
    peers: str, photos: Path | None, write_references: bool, only: str, also: tuple[Any, ...]
) -> None:
    known = [json.loads(file.read_bytes()) for file in sorted(REFERENCES.glob("*.json"))]
    cases = [(one["model"], *one["size"]) for one in known if re.search(only, one["model"])]
    cases, worst = [*cases, *also], 0.0
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for number, (_, *size) in enumerate(cases):
            np.save(work / f"{number}.npy", [*made_images(*size), *read_photos(photos, *size)])
        (work / "cases.json").write_text(json.dumps([{"model": case[0]} for case in cases]))
        command = [peers, "-m", "benchmarks.parity_peers", name]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
        os.chdir(work)
        print("| Weights | Input | Peer | Largest difference |\n|---|---|---|---|")
        for number, (model, *size) in enumerate(cases):
            answer = json.loads(Path(f"{number}.json").read_text())
            source = f"data/weights/{number}" if " " in model else model
            ours = oarlock_features(source, np.load(f"{number}.npy"))
            difference = np.abs(ours - answer["features"]).max()
            worst = np.maximum(worst, difference)
            print(f"| {model} | {size[0]}x{size[1]} | {answer['peer']} | {difference:.1e} |")
            if write_references:
                write_reference(model, size, answer)
        os.chdir(ROOT)
    if not worst <= TOLERANCE:
        raise SystemExit(f"The largest difference, {worst:.1e}, is above {TOLERANCE:g}.")


if __name__ == "__main__":
    main()
