"""oarlock explain: a page of heat maps and of the most similar training photos."""

from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click
import numpy as np

from ..core.boxes import parse_id
from ..core.console import printable, say, track
from ..core.errors import UserError
from ..core.files import write_text
from ..core.labels import UNKNOWN
from ..core.params import parse_section, read_params
from ..data.images.crop import read_crops
from ..data.images.decode import BadImage, read_photo
from ..data.pack import Pack, Settings, as_packed, outlined
from ..inference.load import load_model
from ..inference.manifest import release_of
from ..inference.model import packed_pixels
from ..metrics.answers import columns_of
from ..models.model_folder import read_trained_on
from ..report.rendering import heat_picture, nearest, picture, render, whole_picture
from ..report.results import without_folders
from ..runtime.config import DeviceName, RuntimeParams
from ..serving.inputs import find_images, project_pack
from ..serving.predictor import decide
from ..serving.table import Row, encodable

if TYPE_CHECKING:
    from ..inference.network_model import NetworkModel

MOST_PHOTOS = 200
MOST_COLUMNS = 40  # of a photo: each costs a backward pass
_BATCH, _NEIGHBOURS, _PHOTO_SIDE = 32, 5, 256


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", metavar="IMAGE...", nargs=-1, required=True)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="An .html file."
)
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
def explain(model: Path, paths: tuple[str, ...], out: Path, device: DeviceName) -> None:
    """Show where MODEL looked in each image, and the most similar training photos.

    A box is named as in the report: photo.jpg@X0_Y0_X1_Y1.
    """
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out is {out}; give it a name that ends in .html.")
    names, notes = _find(paths)
    if len(names) > MOST_PHOTOS:
        raise UserError(f"That is {len(names):,} images; a page holds {MOST_PHOTOS}. Name fewer.")
    loaded = load_model(release_of(model), device, exports=False, fast_layers=False)
    from ..runtime.device import using

    photos = []
    with using(loaded.device):
        for name, shown in track(names.items(), "Explaining", len(names)):
            try:
                photos.append({"image": shown} | _explained(loaded, name, notes))
            except BadImage as error:
                notes.append(f"Skipped {shown}: {error.reason}.")
        if not photos:
            raise UserError("\n".join(["None of the images could be read.", *notes]))
        # Last, as it switches the network to its fast layers, which need not give gradients.
        _add_neighbours(loaded, photos, notes)
    notes, name = list(dict.fromkeys(notes)), without_folders(str(model))
    write_text(out, encodable(render("explain", model=name, photos=photos, notes=notes)))
    say(*notes)
    print(printable(f"Wrote {out}. Photos explained: {len(photos):,}."))


def _find(paths: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """Each sample with its name in the page, and notes on what the folders hold besides."""
    given = {path: path if Path(path).exists() else parse_id(path)[0] for path in paths}
    found = find_images(list(given.values()))
    # The page is for sending to others, so it shows no folder above the one that was named.
    above = sorted({Path(one).parent.as_posix() for one in paths if Path(one).is_absolute()})

    def shown(name: str) -> str:
        top = next((one for one in reversed(above) if Path(name).is_relative_to(one)), None)
        return f"\N{HORIZONTAL ELLIPSIS}/{Path(name).relative_to(top).as_posix()}" if top else name

    boxes = {path: Path(file) for path, file in given.items() if path != file}
    only_boxed = set(boxes.values()) - set(map(Path, paths))
    names = [*boxes, *(name for name in found.images if Path(name) not in only_boxed)]
    notes = [f"Skipped {shown(one.name)}: {one.error}." for one in found if one.error]
    return {name: shown(name) for name in names}, notes + found.left_out(shown)


def _read(name: str, settings: Settings) -> tuple[np.ndarray, str | None]:
    """The sample as a pack would hold it, and for a box a picture of its photo."""
    file, box = parse_id(name)
    if box is None or Path(name).exists():
        return packed_pixels(settings, name), None
    photo = read_photo(Path(file), {**settings, "size": None})[0]
    [crop] = read_crops(photo, [box], settings)
    if isinstance(crop, str):
        raise BadImage(Path(file), crop)
    return as_packed(crop, settings), whole_picture(outlined(photo, box))


def _explained(model: "NetworkModel", name: str, notes: list[str]) -> Row:
    """A sample's answers, each with its heat map. It adds to `notes` what the page will lack."""
    from ..inference.cam import heat_maps

    photo, whole = _read(name, model.config.pack)
    [found] = decide(model.manifest, model.outputs(model.config.preprocessing(photo)[None]))
    space, (values, confidences) = model.config.space, found.codes
    if len(columns := columns_of(space)) > MOST_COLUMNS:
        notes.append(
            f"Each photo shows {MOST_COLUMNS} of the {len(columns):,} columns. The most confident "
            "answers of no are left out first."
        )
        noes = {span: confidences[span.column] for span in space.binary if not values[span.column]}
        kept = sorted(columns, key=lambda column: noes.get(column.span, 0))[:MOST_COLUMNS]
        columns = sorted(kept, key=lambda column: column.span.column)
    asked = [(column.span, int(values[column.span.column])) for column in columns]
    maps = heat_maps(model.config, model.network, [photo] * len(asked), asked)
    if isinstance(maps, str):
        notes.append(maps)
    heats = [None] * len(asked) if isinstance(maps, str) else map(heat_picture, maps)
    answers = []
    for column, (span, value), heat in zip(columns, asked, heats, strict=True):
        word = found.decision if column.attribute is None else found.decisions[column.attribute]
        said: Row = {"column": column.title, "value": column.values[value], "decision": word}
        answers.append(said | {"confidence": 100 * confidences[span.column], "heat": heat})
    about: Row = {"picture": picture(photo, _PHOTO_SIDE), "whole": whole, "answers": answers}
    return about | {"features": found.embedding, "neighbours": []}


def _add_neighbours(model: "NetworkModel", photos: list[Row], notes: list[str]) -> None:
    pack, recorded = project_pack(model.folder), read_trained_on(model.folder)
    rows = pack.rows("train") if pack else np.arange(0)
    if pack and recorded is not None:
        trained = np.isin(pack.image_digests[rows], recorded)
    else:  # only its labels tie an older model to a project
        trained = np.full(len(rows), pack and pack.space == model.config.space)
    if not (pack and trained.any()):
        notes.append("For similar training photos, run this in the project that trained the model.")
        return
    runtime = RuntimeParams(cache_gb=0)  # or runs/ would appear wherever the command is run
    if Path("params.yaml").is_file():
        runtime = parse_section(read_params(), "runtime", RuntimeParams)
    workers = runtime.loader_threads(model.device != "cpu")
    # The cache is keyed by the weights, so a fine-tuned model pays for this once too.
    cached = model.over(pack, _BATCH, workers, cache_gb=runtime.cache_gb).cached_features("train")
    pool = model.network.last_features(cached)[trained]
    positions, cosines = nearest(np.array([one["features"] for one in photos]), pool, _NEIGHBOURS)
    for photo, near, own in zip(photos, rows[trained][positions], cosines, strict=True):
        photo["neighbours"] = [_neighbour(pack, *pair) for pair in zip(near, own, strict=True)]


def _neighbour(pack: Pack, row: int, similarity: float) -> Row:
    codes = {column: pack.labels[row, column.span.column] for column in columns_of(pack.space)}
    labels = {c.title: c.values[code] for c, code in codes.items() if code != UNKNOWN}
    name, whole = without_folders(pack.names[row]), whole_picture(pack.in_photo(row))
    about: Row = {"image": name, "picture": picture(pack.image(row)), "whole": whole}
    return about | {"similarity": similarity, "labels": labels}
