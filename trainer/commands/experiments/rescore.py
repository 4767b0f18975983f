"""Running A's release on B's images and labels. The only part of compare that loads Paddle."""

import os
import sys
from collections.abc import Sequence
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
    own, theirs = model.space, target.space
    labels = np.full((len(target.names), 1 + len(own.attributes)), UNKNOWN, np.int32)
    classes, attributes = own.classes, list(own.attributes)
    if own.classes:
        classes, labels[:, 0] = _union(own.classes, theirs.classes, target.labels[:, 0])
    columns = {attribute.name: i for i, attribute in enumerate(theirs.attributes)}
    for i, attribute in enumerate(own.attributes):
        at = columns.get(attribute.name)
        if at is None or bool(attribute.values) != bool(theirs.attributes[at].values):
            continue
        labels[:, 1 + i] = target.labels[:, 1 + at]
        if attribute.values:
            given = theirs.attributes[at].values
            values, labels[:, 1 + i] = _union(attribute.values, given, labels[:, 1 + i])
            attributes[i] = Attribute(attribute.name, values)
    space = LabelSpace(classes, tuple(attributes))
    spans = zip(own.spans, space.spans, strict=True)
    kept = [new.start - len(classes) + i for old, new in spans for i in range(old.stop - old.start)]
    width = len(space.attribute_names)
    probabilities, thresholds = np.zeros((len(labels), width)), np.ones(width)
    probabilities[:, kept], thresholds[kept] = model.probability, model.thresholds
    return replace(
        target,
        space=space,
        labels=labels,
        top=model.top,
        confidence=model.confidence,
        probability=probabilities,
        thresholds=thresholds,
        scored=model.scored,
    )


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


def _union(
    own: Sequence[str], theirs: Sequence[str], labels: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray]:
    """Both sets of names, and `labels` numbered by them."""
    names = {name: i for i, name in enumerate(dict.fromkeys([*own, *theirs]))}
    # UNKNOWN is -1, so it picks itself at the end.
    return tuple(names), np.array([*(names[name] for name in theirs), UNKNOWN])[labels]
