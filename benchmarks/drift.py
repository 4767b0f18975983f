"""False alarms and power of the drift test, on draws from a project's test split.

    python -m benchmarks.drift PROJECT FOREIGN_PHOTOS

Features are computed once, so the draws share photos with each other, though none with val.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from trainer.core import paths
from trainer.data.pack import Pack
from trainer.inference.drift import Drift, reference_sample, two_sample_test
from trainer.inference.load import load_model
from trainer.inference.loop import chunks
from trainer.metrics.arrays import spread
from trainer.serving.inputs import find_images

PHOTOS = 200
CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "unchanged": lambda photo: photo,
    "blur": lambda photo: photo.filter(ImageFilter.GaussianBlur(min(photo.size) / 100)),
    "darkening": lambda photo: ImageEnhance.Brightness(photo).enhance(0.5),
}


def features_of(project: Path, foreign: str) -> dict[str, np.ndarray]:
    model, pack = (
        load_model(project / paths.RELEASE, "cpu", exports=False),
        Pack(project / paths.DATA),
    )

    def features(photos: Iterable[np.ndarray | str]) -> np.ndarray:
        pixels = np.stack([model.preprocess(photo) for photo in photos])
        return np.concatenate([model.features(batch) for batch in chunks(pixels, 24)])

    val = pack.rows("val")
    found = {
        "val": features(map(pack.image, val[reference_sample(pack.index["group"][val])])),
        "foreign": features(spread(find_images([foreign]).images, PHOTOS)),
    }
    test = [Image.fromarray(pack.image(row)) for row in pack.rows("test")]
    for name, change in CHANGES.items():
        found[name] = features(np.asarray(change(photo)) for photo in test)
    return found


@click.command()
@click.argument("project", type=click.Path(exists=True, path_type=Path))
@click.argument("foreign")
@click.option("--draws", default=100)
@click.option("--keep", type=click.Path(path_type=Path), help="An .npz file for the features.")
def main(project: Path, foreign: str, draws: int, keep: Path | None) -> None:
    found = dict(np.load(keep)) if keep and keep.exists() else features_of(project, foreign)
    if keep:
        np.savez(keep, **found)
    rng, fifth = np.random.default_rng(0), PHOTOS // 5
    print(f"val {len(found['val'])}, test {len(found['unchanged'])}, {draws} draws of {PHOTOS}")
    for name in [*CHANGES, "foreign"]:
        parts = {"unchanged": PHOTOS - fifth, name: fifth} if name == "foreign" else {name: PHOTOS}
        tests = []
        for _ in range(draws):
            new = [rng.choice(found[kind], count, replace=False) for kind, count in parts.items()]
            tests.append(Drift(*two_sample_test(found["val"], np.concatenate(new)), []))
        alarms, effect = np.mean([t.found for t in tests]), np.median([t.effect for t in tests])
        print(f"{name:<10} alarms {alarms:4.0%}   median effect {effect:4.0%}", flush=True)


if __name__ == "__main__":
    main()
