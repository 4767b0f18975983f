"""Running A's release on B's images. The only part of compare that loads Paddle."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import UserError
from ..core.files import scratch_folder
from ..core.params import parse_section
from ..core.threads import core_count, ordered_map
from ..decisions.rules import Decisions
from ..evaluation.probabilities import probability_blocks
from ..images.decode import BadImage
from ..ingest.config import DataParams
from ..ingest.findings import Audit
from ..ingest.labels.read import read_listing
from ..models.card import Card, read_card
from ..pack.pack_format import short_digest
from ..pack.reader import Pack
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle
from ..scoring.brief import Brief
from ..serving.inputs import model_input
from .relabelling import lacking, on_labels_of
from .revisions import Run
from .sides import Side
from .store import Store

if TYPE_CHECKING:
    from ..models.network import Network

_BATCH = 32


def rescored(store: Store, side: Side, target: Run, split: str) -> Side:
    """`side`, with each run's predictions on the images and labels of `target`."""
    data, runs, notes = parse_section(target.sections, "data", DataParams), [], list(side.notes)
    pack = None
    with _working_in(store.root) as scratch:
        for number, run in enumerate(side.runs):
            if run.pack and run.pack == target.pack:  # evaluate has done this very work
                runs.append(run)
                continue
            release = store.folder(run.revision, "artifacts/release", scratch / str(number))
            if release is None:
                raise store.missing("The release", run.name)
            card = read_card(release)
            decisions = Decisions.of(card)
            # A pack that was shrunk or stored otherwise is not what A would make of the photos.
            is_alike = card.pack == data.pack_settings()
            if is_alike and pack is None:
                pack = _pack(store, target, scratch)
            logits = _logits(release, pack if is_alike else None, data, target, split)
            if not np.isfinite(logits).all():
                raise UserError(f"The release of '{run.name}' gives outputs that are not numbers.")
            brief = Brief.of(card.space, probability_blocks(card.space, decisions, logits))
            own = on_labels_of(target.predictions, run.predictions, brief)
            runs.append(replace(run, predictions=own))
            notes += lacking(run.predictions.space, own)
    return Side(runs, [f"A's model is scored on B's {split} images and labels.", *notes])


@contextmanager
def _working_in(root: Path) -> Iterator[Path]:
    """Data paths and plug-ins are named from the project's folder. Gives a scratch folder."""
    before = Path.cwd()
    os.chdir(root)
    try:
        # In runs/, since a pack may not fit the system's temporary folder.
        with (
            scratch_folder(Path("runs").resolve()) as scratch,
            redirect_stdout(sys.stderr),  # standard output may be JSON
        ):
            yield scratch
    finally:
        os.chdir(before)


def _pack(store: Store, target: Run, scratch: Path) -> Pack:
    folder = store.folder(target.revision, "artifacts/data", scratch)
    if folder is None:
        raise store.missing("The packed images", target.name)
    return Pack(folder)


def _logits(
    release: Path, pack: Pack | None, data: DataParams, target: Run, split: str
) -> np.ndarray:
    """float32 [the target's images, A's outputs], from the pack or else from the photos."""
    load_paddle()
    from ..inference.saved import pack_logits
    from ..models.store import load_model
    from ..runtime.reservation import using_free_device

    forbid_tf32()
    with using_free_device("auto", "The device"):
        card, network = load_model(release)
        if pack is None:
            return _from_photos(card, network, data, target)
        rows, wanted = pack.rows(split), target.predictions
        if [pack.names[row] for row in rows] != wanted.names:
            raise UserError(
                f"The pack of '{target.name}' is newer than its scores. Run `dvc repro`."
            )
        return pack_logits(card, network, pack, split, _BATCH, core_count())


def _from_photos(card: Card, network: "Network", data: DataParams, target: Run) -> np.ndarray:
    from ..cpu_kernels.fast_layers import speed_up
    from ..inference.loop import infer

    wanted = target.predictions
    rows = {name: row for row, name in enumerate(wanted.names)}
    try:
        listing, _ = read_listing(data, Audit())
    except UserError as error:
        raise _no_photos(target, str(error)) from None
    order = [rows[entry.name] for entry in listing.entries if entry.name in rows]
    if absent := set(rows.values()) - set(order):
        raise _no_photos(target, f"{wanted.names[min(absent)]} is not there.")

    def read(item: tuple[int, Path | bytes]) -> np.ndarray:
        row, source = item
        content = source if isinstance(source, bytes) else source.read_bytes()
        if wanted.digests is not None and short_digest(content) != int(wanted.digests[row]):
            raise _no_photos(target, f"{wanted.names[row]} has changed since.")
        try:
            return model_input(card, content)
        except BadImage as error:
            raise _no_photos(target, f"{wanted.names[row]}: {error.reason}.") from None

    listed = zip(listing.entries, listing.sources(), strict=True)
    sources = ((rows[entry.name], source) for entry, source in listed if entry.name in rows)
    images = ordered_map(read, sources, core_count(), _BATCH)
    speed_up(network, fixed=True)
    batches = map(np.stack, iter(lambda: list(islice(images, _BATCH)), []))
    return np.concatenate(list(infer(network, batches)))[np.argsort(order)]


def _no_photos(target: Run, reason: str) -> UserError:
    return UserError(
        f"A and B differ in data.pack or data.pixel_range, so --rescore needs the photos "
        f"themselves, as '{target.name}' had them. {reason}\nCheck out or `dvc pull` that data."
    )
