"""oarlock explain: image files to a page of heat maps."""

import sys
from pathlib import Path
from typing import get_args

import click

from ..core.console import printable
from ..core.errors import UserError
from ..core.files import atomic_file
from ..images.decode import BadImage
from ..models.card import read_card
from ..runtime.config import DeviceName
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle
from ..serving.inputs import find_images, packed_pixels
from ..serving.manifest import is_export
from ..serving.trial_images import project_runtime

MOST_PHOTOS = 200


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", metavar="IMAGE...", nargs=-1, required=True)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="An .html file."
)
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
def explain(model: Path, paths: tuple[str, ...], out: Path, device: DeviceName) -> None:
    """Show where MODEL looked in each image, and the likest training photos."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out is {out}; give it a name that ends in .html.")
    if is_export(model):
        raise UserError(
            f"{model} is an export, and heat maps need gradients. Name the model folder that it "
            "was made from, such as artifacts/release."
        )
    card, names, photos = read_card(model), find_images(paths).images, {}
    if len(names) > MOST_PHOTOS:
        raise UserError(
            f"That is {len(names):,} images, and a page holds {MOST_PHOTOS}. Name fewer."
        )
    for name in names:
        try:
            photos[name] = packed_pixels(card.pack, name)
        except BadImage as error:
            print(printable(f"Skipped {name}: {error.reason}."), file=sys.stderr)
    if not photos:
        raise UserError("None of the images could be read.")
    load_paddle()
    from ..runtime.device import choose_device, using
    from ..serving.explain import explain_photos

    forbid_tf32()
    with using(choose_device(device, "--device")):
        page = explain_photos(model, photos, project_runtime())
    with atomic_file(out) as draft:
        draft.write_bytes(page.html.encode(errors="backslashreplace"))  # a name may not be UTF-8
    for note in page.notes:
        print(printable(note), file=sys.stderr)
    print(printable(f"Wrote {out}. Photos explained: {len(photos):,}."))
