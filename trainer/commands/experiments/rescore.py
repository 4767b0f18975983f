"""Running A's release on B's images and labels. The only part of compare that loads Paddle."""

import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core import paths
from ...core.errors import UserError, listed
from ...core.files import scratch_folder
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ...core.params import parse_section
from ...core.process import core_count, ordered_map
from ...data.images.decode import BadImage
from ...data.pack import Pack, sample_digest, short_digest
from ...evaluation.calibration import probability_blocks
from ...inference.load import load_model
from ...ingest.audit import Audit
from ...ingest.config import DataParams
from ...ingest.labels.read import read_listing
from ...ingest.listing import Entry
from ...metrics.answers import columns_of
from ...metrics.predictions import Predictions
from ...runtime.cuda import forbid_tf32
from ...runtime.startup import load_paddle
from .runs import Run, Side
from .store import Store

if TYPE_CHECKING:
    from ...inference.network_model import NetworkModel

_BATCH = 32


def rescored(store: Store, side: Side, target: Run, split: str) -> Side:
    """`side`, with each run's predictions on the images and labels of `target`."""
    runs, notes = [], [f"A's model is scored on B's {split} images and labels.", *side.notes]
    os.chdir(store.root)  # data paths and plug-ins are named from there
    with (
        scratch_folder(Path("runs").resolve()) as scratch,  # the system's may not fit a pack
        redirect_stdout(sys.stderr),  # standard output may be JSON
    ):
        pack_of = cache(lambda revision: Pack(store.folder(revision, paths.DATA, scratch)))
        for run in side.runs:
            if run.pack and run.pack == target.pack:  # evaluate has done this very work
                runs.append(run)
                continue
            release = store.folder(run.revision, paths.RELEASE, scratch)
            outputs = _predict(run, release, target, pack_of(target.revision), split)
            own = on_labels_of(target.predictions, outputs)
            notes += _lacking(run.predictions.space, own)
            if run.trained is None:  # from before evaluate recorded the training images' digests
                pack = pack_of(run.revision)
                seen = np.isin(own.names, [pack.names[row] for row in pack.rows("train")])
                if seen.all():
                    raise UserError(f"'{run.name}' trained on every one of B's {split} images.")
                if seen.any():
                    notes.append(f"Left out: {seen.sum():,} images that '{run.name}' trained on.")
                own = own.take(np.flatnonzero(~seen))
            runs.append(replace(run, predictions=own))
    return Side(runs, notes)


def _predict(run: Run, release: Path, target: Run, pack: Pack, split: str) -> Predictions:
    """The run's predictions, with its release's outputs on the target's images in their place."""
    load_paddle()
    from ...runtime.reservation import using_free_device

    forbid_tf32()
    if [pack.names[row] for row in pack.rows(split)] != target.predictions.names:
        raise UserError(f"The pack of '{target.name}' is newer than its scores. Run `dvc repro`.")
    with using_free_device("auto", "The device"):
        model = load_model(release, exports=False)
        # A pack that was shrunk or stored otherwise is not what A would make of the photos.
        if model.config.pack == pack.settings:
            logits = model.over(pack, _BATCH, core_count()).logits(split)
        else:
            logits = _from_photos(model, target)
    if not np.isfinite(logits).all():
        raise UserError(f"The release of '{run.name}' gives outputs that are not numbers.")
    blocks = probability_blocks(model.config.space, model.manifest.decisions, logits)
    return replace(run.predictions, names=target.predictions.names).with_probabilities(blocks)


def _from_photos(model: "NetworkModel", target: Run) -> np.ndarray:
    wanted = target.predictions
    rows = {name: row for row, name in enumerate(wanted.names)}
    try:
        listing, _ = read_listing(parse_section(target.sections, "data", DataParams), Audit())
    except UserError as error:
        raise _no_photos(target, str(error)) from None
    order = [rows[entry.name] for entry in listing.entries if entry.name in rows]
    if absent := set(rows.values()) - set(order):
        raise _no_photos(target, f"{wanted.names[min(absent)]} is not there.")

    def read(item: tuple[Entry, Path | bytes]) -> np.ndarray:
        entry, source = item
        content = source if isinstance(source, bytes) else source.read_bytes()
        digest = sample_digest(short_digest(content), entry.box)
        if wanted.digests is not None and digest != int(wanted.digests[rows[entry.name]]):
            raise _no_photos(target, f"{entry.name} has changed since.")
        try:
            found = model.crops(content, [entry.box])[0] if entry.box else model.preprocess(content)
        except BadImage as error:
            found = error.reason
        if isinstance(found, str):
            raise _no_photos(target, f"{entry.name}: {found}.")
        return found

    entries = zip(listing.entries, listing.sources(), strict=True)
    sources = ((entry, source) for entry, source in entries if entry.name in rows)
    images = ordered_map(read, sources, core_count(), _BATCH)
    batches = map(np.stack, iter(lambda: list(islice(images, _BATCH)), []))
    return np.concatenate(list(map(model.logits, batches)))[np.argsort(order)]


def _no_photos(target: Run, reason: str) -> UserError:
    return UserError(
        f"A and B differ in data.pack or data.pixel_range, so --rescore needs the photos "
        f"themselves, as '{target.name}' had them. {reason}\nCheck out or `dvc pull` that data."
    )


def on_labels_of(target: Predictions, model: Predictions) -> Predictions:
    """`model`, which has outputs for the target's images, with the target's labels.

    A class or value that the model lacks is added after its own, with probability 0, and so is
    a mistake wherever it is true. An attribute that the target lacks is unknown.
    """
    theirs = {column.attribute: column for column in columns_of(target.space)}
    labels, values = np.full((len(target.names), 1 + len(model.space.attributes)), UNKNOWN), {}
    for column in columns_of(model.space):
        codes = {name: code for code, name in enumerate(column.values)}
        if (other := theirs.get(column.attribute)) and other.is_binary == column.is_binary:
            own = [codes.setdefault(name, len(codes)) for name in other.values]
            # UNKNOWN is -1, so it picks itself at the end.
            labels[:, column.span.column] = np.r_[own, UNKNOWN][target.labels[:, other.span.column]]
        values[column.attribute] = () if column.is_binary else tuple(codes)
    attributes = tuple(Attribute(name, own) for name, own in values.items() if name is not None)
    space = LabelSpace(values.get(None, ()), attributes)
    had = np.isin(space.attribute_names, model.space.attribute_names)
    probability, thresholds = np.zeros((len(labels), len(had))), np.ones(len(had))
    probability[:, had], thresholds[had] = model.probability, model.thresholds
    result = replace(target, top=model.top, confidence=model.confidence, probability=probability)
    return replace(result, space=space, labels=labels, thresholds=thresholds, scored=model.scored)


def _lacking(own: LabelSpace, rescored: Predictions) -> list[str]:
    """A note on each kind of label that `on_labels_of` added to the space `own`."""
    space, notes = rescored.space, []
    if classes := space.classes[len(own.classes) :]:
        images = int((rescored.labels[:, 0] >= len(own.classes)).sum())
        notes.append(
            f"A lacks these classes, and is wrong on their {images:,} images: {listed(classes)}."
        )
    had = set(own.attribute_names)
    if values := [name for name in space.attribute_names if name not in had]:
        notes.append(f"A lacks these values, so it never finds them: {listed(values)}.")
    return notes
