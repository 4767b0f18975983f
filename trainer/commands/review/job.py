"""A review: from frozen pretrained features to suspects.csv."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...core import paths
from ...core.console import printable, track
from ...core.errors import UserError, listed
from ...core.files import csv_line, write_text
from ...core.labels import SPLITS, UNKNOWN
from ...core.params import parse_section
from ...core.plugins import is_plugin
from ...data.pack import Pack
from ...ingest.audit import Audit
from ...ingest.curation import FOLDER
from ...ingest.duplicates import find_copies, fingerprint
from ...ingest.labels.read import read_listing
from ...ingest.page_labels import Curated
from ...ingest.split import clusters_of
from ...metrics.answers import columns_of
from ...models.config import ModelParams
from ...runtime.config import DeviceName, RuntimeParams
from ...runtime.cuda import forbid_tf32
from ...runtime.startup import load_paddle
from ..params_check import Params, checked_params
from .suspects import alike, cross_validate, standardised

_WEIGHTS, _PATCH = "facebook/dinov2-small", 14
_SIDE = 168  # a smaller one misses more wrong labels
_MOST_ENLARGED = 4
_CELL = np.dtype("i4,i4,i4,f8,?,?")
_CELL.names = ("row", "column", "suggested", "score", "judged", "flagged")
_CAUTION = (
    "Correcting test labels on a model's advice flatters that model: its disagreements get a "
    "second look, and its shared mistakes do not. Decide from the photo, and compare only runs "
    "that are scored on the same labels."
)


def run_review(out: Path, pretrained: str | None, size: int | None, top: int | None) -> None:
    params = checked_params()
    if not (paths.DATA / "pack.json").is_file():
        raise UserError("There is no prepared data yet. Run `dvc repro prepare`.")
    pack = Pack(paths.DATA)
    out.mkdir(parents=True, exist_ok=True)  # a wrong --out should not wait for the features
    listing, labelling = read_listing(params.data, Audit())
    by_row = Curated(listing, labelling, params.data, FOLDER, Audit()).checked
    checked = {name: {listing.entries[row].name for row in rows} for name, rows in by_row.items()}
    features = frozen_features(params, pack, pretrained, size)
    print("\n".join(write_review(pack, features, out, checked, labelling.coded, top)))


def frozen_features(
    params: Params, pack: Pack, pretrained: str | None, size: int | None
) -> np.ndarray:
    """Of the backbone that the options ask for, which it names."""
    own = params.model
    model = choose_backbone(own, pack, pretrained, size)
    backbone = "{} at {} x {}".format(printable(str(model.pretrained)), *model.image_size)
    source = "" if model.local_weights else " It is downloaded unless this machine has it."
    print(f"Using frozen features of {backbone}.{source}", flush=True)
    if own.freeze is True and model.pretrained == own.pretrained and model != own:
        print(f"--size {_side(own)} would share train's features, and see less.", flush=True)
    return pack_features(model, pack, params.evaluate.device, params.runtime)


def choose_backbone(
    own: ModelParams, pack: Pack, pretrained: str | None, side: int | None
) -> ModelParams:
    """The project's own frozen one, whose features are kept already, if it sees enough."""
    if side is None:
        typical = np.median(np.minimum(pack.index["height"], pack.index["width"]))
        side = min(_SIDE, _PATCH * math.ceil(_MOST_ENLARGED * typical / _PATCH))
    values = {"type": "auto", "pretrained": pretrained or _WEIGHTS}
    if own.freeze is True and own.pretrained and pretrained in (None, own.pretrained):
        if _side(own) >= side or is_plugin(own.type):
            return own
        values = own.model_dump() | {"features": "last"}
    section = values | {"image_size": [side, side], "freeze": True}
    option = "--pretrained" if pretrained else "--size"
    return parse_section({"model": section}, "model", ModelParams, file=option)


def _side(model: ModelParams) -> int:
    return math.isqrt(math.prod(model.image_size))


def pack_features(
    model: ModelParams, pack: Pack, device: DeviceName, runtime: RuntimeParams
) -> np.ndarray:
    """float32 [images, features]: the backbone's last output for each image."""
    load_paddle()
    from ...inference.network_model import NetworkModel
    from ...models.model_folder import ModelConfig
    from ...models.pretrained_weights import find_pretrained
    from ...models.store import start_network
    from ...runtime.device import on_gpu, set_repeatable
    from ...runtime.reservation import using_free_device

    forbid_tf32()
    with using_free_device(device, "evaluate.device"):
        set_repeatable(True)
        weights = find_pretrained(model)
        config = ModelConfig(
            weights.architecture,
            pack.space,
            weights.preprocessing,
            pack.settings,
            frozen=True,
            features="last" if model.features == "last" else "layers",
        )
        network, workers = start_network(config, weights, 0), runtime.loader_threads(on_gpu())
        frozen = NetworkModel(config, network).over(pack, 64, workers, cache_gb=runtime.cache_gb)
        features = np.empty((len(pack.index), network.last_width), np.float32)
        for split in SPLITS:
            if len(rows := pack.rows(split)):
                features[rows] = frozen.features(split, np.arange(len(rows)))
    if not np.isfinite(features).all():
        raise UserError(f"{model.pretrained} gives features that are not finite. Try --pretrained.")
    return features


def write_review(
    pack: Pack,
    features: np.ndarray,
    out: Path,
    checked: Mapping[str, set[str]],
    coded: Mapping[str, tuple[str, str]],
    top: int | None = None,
) -> list[str]:
    """Gives lines that say what was found. `checked` has each column's images to leave out."""
    cells, pairs = rank_labels(pack, standardised(features))
    columns = {column.span.column: column for column in columns_of(pack.space)}
    titles = {i: column.attribute or pack.label_column for i, column in columns.items()}
    done = np.zeros(pack.labels.shape, bool)
    for i, title in titles.items():
        done[:, i] = [name in checked.get(title, ()) for name in pack.names]
    known, cells = len(cells), cells[~done[cells["row"], cells["column"]]]
    table = [csv_line(("image", "split", "column", "given", "suggested", "score", "flagged"))]
    for row, i, suggested, score, _, flagged in map(np.void.item, cells[:top]):
        texts = coded.get(titles[i], ("0", "1")) if columns[i].is_binary else columns[i].values
        cell = pack.names[row], SPLITS[pack.index["split"][row]], titles[i]
        labels = texts[pack.labels[row, i]], texts[suggested]
        table.append(csv_line([*cell, *labels, f"{score:.6f}", int(flagged)]))
    write_text(file := out / "suspects.csv", "".join(table))

    counts = np.bincount(pack.index["split"][cells["row"][cells["flagged"]]], minlength=len(SPLITS))
    by_split = listed(f"{count:,} in {split}" for split, count in zip(SPLITS, counts, strict=True))
    lines = [f"Flagged {counts.sum():,} of {len(cells):,} labels: {by_split}."]
    if len(cells) < known:
        lines.append(f"Left out, as already checked: {known - len(cells):,}.")
    if unjudged := int((~cells["judged"]).sum()):
        lines.append(f"Not judged, as no unrelated image has the same label: {unjudged:,}.")
    if pairs:
        lines.append(f"These look like one: {listed(pairs)}.")
    last = f"Wrote {printable(str(file))}. To decide on them, run `oarlock label`."
    return [*lines, _CAUTION, last]


def rank_labels(pack: Pack, features: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Every known label as a record of _CELL, the most suspect first; and names for one thing."""
    clusters, parts, pairs, columns = _clusters(pack), [], [], columns_of(pack.space)
    for column in track(columns, "Columns", len(columns)):
        i, title = column.span.column, column.attribute or pack.label_column
        if len(rows := np.flatnonzero(pack.labels[:, i] != UNKNOWN)):
            fit = cross_validate(features[rows], pack.labels[rows, i], clusters[rows])
            fields = rows, np.full(len(rows), i), fit.suggested, fit.score, fit.judged, fit.flagged
            parts.append(np.rec.fromarrays(fields, _CELL))
            found = () if column.is_binary else alike(column.values, pack.labels[rows, i], fit)
            pairs += [(apart, f"{a} and {b} ({title})") for apart, a, b in found]
    cells = np.concatenate(parts)
    return cells[np.argsort(-cells["score"], kind="stable")], [text for _, text in sorted(pairs)]


def _clusters(pack: Pack) -> np.ndarray:
    """Copies and group-mates would vouch for each other's wrong label."""
    prints = [fingerprint(pack.image(row)) for row in range(len(pack.index))]
    digests, thumbnails = zip(*prints, strict=True)
    copies = find_copies(np.array(digests, "S16"), np.stack(thumbnails), pack.image)
    # Frames of a fixed camera chain into one vast set, which would leave the other folds nothing.
    vast = np.bincount(copies.near)[copies.near] > max(20, 0.05 * len(prints))
    return clusters_of(np.where(vast, copies.exact, copies.near), pack.index["group"])
