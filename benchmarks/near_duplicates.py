"""Plant resized and re-saved copies among real photos, and see which the audit finds.

python -m benchmarks.near_duplicates FOLDER
"""

import csv
import random
import shutil
import tempfile
from pathlib import Path

import click
from PIL import Image

from trainer.data.images.decode import read_photo
from trainer.data.images.walk import walk
from trainer.ingest.config import DataParams
from trainer.ingest.prepare import prepare

# scale, suffix, quality
CHANGES = [
    (1, "jpg", 50),
    (0.5, "jpg", 75),
    (0.75, "jpg", 60),
    (1.5, "jpg", 85),
    (0.6, "png", 0),
    (0.8, "webp", 70),
]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--copies", default=50, help="How many photos get a copy.")
def main(folder: Path, copies: int) -> None:
    names = walk(folder).images
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "data"), Path(scratch, "pack")
        shutil.copytree(folder, data / "photos")
        (data / "planted").mkdir()
        planted = {}
        for number, name in enumerate(random.Random(0).sample(names, copies)):
            scale, suffix, quality = CHANGES[number % len(CHANGES)]
            image = Image.fromarray(read_photo(folder / name, {"size": None})[0])
            image = image.resize((round(image.width * scale), round(image.height * scale)))
            image.save(data / f"planted/{number}.{suffix}", quality=quality)
            planted[f"planted/{number}.{suffix}"] = f"photos/{name}"
        prepare(DataParams(path=str(data), bad_rows="skip"), out, Path(scratch, "data.json"))
        with (out / "audit.csv").open(newline="") as file:
            near = [row for row in csv.DictReader(file) if row["finding"] == "near_duplicate"]
    others = [row for row in near if not row["detail"].endswith(planted.get(row["image"], "\n"))]
    print(f"\nFound {len(near) - len(others)} of {copies} planted copies.")
    print(f"{len(others)} other alarms in {len(names):,} photos; look at each:")
    for row in others:
        print(f"  {row['image']}: {row['detail']}")


if __name__ == "__main__":
    main()
