"""Every photo of the data, labelled or not, with its pixels and features, kept in runs/label/."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core import paths
from ...core.errors import UserError
from ...core.files import atomic_folder, files_under, value_digest
from ...data.pack import Contents, Pack
from ...ingest.audit import Audit
from ...ingest.dataset import OPEN
from ...ingest.families import with_related_grouped
from ...ingest.labels.columns import Labelling
from ...ingest.labels.read import read_listing
from ...ingest.listing import Listing
from ...ingest.packing import Packer
from ...ingest.split import clusters_of
from ...version import __version__
from ..params_check import Params
from ..review.job import frozen_features
from ..review.suspects import standardised

_FOLDER = Path("runs/label")


class Pool(NamedTuple):
    """Each array has a row for each entry of the listing."""

    listing: Listing
    labelling: Labelling  # before curation/
    features: np.ndarray  # of length 1; zeros for a photo that cannot be read
    clusters: np.ndarray  # copies and group mates share a number; -1 where it cannot be read
    prepared: np.ndarray  # the split that the last prepare gave a labelled photo, else OPEN
    image: Callable[[int], np.ndarray]


def unit_length(features: np.ndarray) -> np.ndarray:
    features = standardised(features)
    features /= np.sqrt(np.einsum("ij,ij->i", features, features))[:, None] + 1e-12
    return features


def open_pool(params: Params, pretrained: str | None, size: int | None) -> Pool:
    listing, labelling = read_listing(params.data, Audit())
    if not listing.entries:
        raise UserError("No usable photo is in data.path. `dvc repro prepare` says why.")
    files = [f"{listing.root}/{e.file}" for e in listing.entries if e.file]
    if len(files) < len(listing.entries):
        files += [f"{listing.root}/{name}" for name in listing.files]
    files += map(str, files_under(Path("data/weights")))
    stamps = [(found.st_size, found.st_mtime_ns) for found in map(os.stat, files)]
    names = [entry.name + entry.group for entry in listing.entries]
    pixels = params.data.pack_settings(), params.data.box.model_dump()
    backbone = params.model.model_dump(), pretrained, size
    key = _FOLDER / value_digest([__version__, pixels, backbone, names, stamps])[:16]
    if not key.is_file():
        with atomic_folder(_FOLDER) as folder:
            rows, joined = _pack(folder, listing, labelling, params)
            found = unit_length(frozen_features(params, Pack(folder), pretrained, size))
            features = np.zeros((len(names), found.shape[1]), np.float32)
            clusters = np.full(len(names), -1)
            features[rows], clusters[rows] = found, joined
            np.save(folder / "features.npy", features)
            np.save(folder / "clusters.npy", clusters)
            (folder / key.name).touch()
    pack, clusters = Pack(_FOLDER), np.load(_FOLDER / "clusters.npy")
    features, places = np.load(_FOLDER / "features.npy"), np.cumsum(clusters >= 0) - 1
    if unread := int((clusters < 0).sum()):
        print(f"Photos that cannot be read, and are not shown: {unread:,}.")
    prepared = _prepared_splits([entry.name for entry in listing.entries])

    def image(row: int) -> np.ndarray:
        photo = pack.in_photo(places[row])
        return pack.image(places[row]) if photo is None else photo

    return Pool(listing, labelling, features, clusters, prepared, image)


def _pack(
    folder: Path, listing: Listing, labelling: Labelling, params: Params
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the readable rows and their clusters. It shares prepare's caches with `dvc repro`."""
    packer = Packer(folder, listing, params.data, params.runtime.cache_gb)
    rows = np.setdiff1d(np.arange(len(listing.entries)), list(packer.write_images()))
    if not len(rows):
        raise UserError("No photo in data.path can be read. `dvc repro prepare` says why.")
    packer.fit_pixel_range(rows)
    data = packer.dataset(rows, labelling, np.full(len(listing.entries), OPEN), Audit())
    data = with_related_grouped(data, packer.thumbnails)
    train, names = np.zeros(len(rows), np.int32), [entry.name for entry in data.entries]
    labels, groups = data.labels, data.groups()
    packer.writer.finish(rows, Contents(names, data.space, "label", labels, train, groups, {}, 0))
    return rows, clusters_of(data.copies.near, groups)


def _prepared_splits(names: list[str]) -> np.ndarray:
    splits: dict[str, int] = {}
    with suppress(UserError):  # nothing is prepared yet
        pack = Pack(paths.DATA)
        labelled = pack.names[: len(pack.names) - pack.unlabelled]
        splits = dict(zip(labelled, pack.index["split"].tolist(), strict=False))
    return np.array([splits.get(name, OPEN) for name in names], np.int32)
