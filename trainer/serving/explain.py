"""Why a model answers as it does: heat maps, and the likest training photos."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.console import track
from ..core.errors import UserError
from ..core.labels import UNKNOWN
from ..decisions.reject import TrainingFeatures, unit_length
from ..decisions.rules import Decisions
from ..decisions.triage import DECISIONS
from ..inference.heat import heat_maps
from ..inference.loop import chunks, infer
from ..inference.saved import PackModel, logits_and_features
from ..models.card import Card, read_trained_on
from ..models.network import Network
from ..models.store import load_network
from ..pack.reader import Pack
from ..reporting.explanation import Answer, Explanation, Neighbour, render_explanations
from ..reporting.pictures import heat_picture, picture
from ..runtime.config import RuntimeParams
from ..runtime.device import on_gpu
from ..scoring.answers import Column, answers_of, columns_of
from .trial_images import project_pack

MOST_COLUMNS = 40  # of a photo: each costs a backward pass
_BATCH = 32
_NEIGHBOURS = 5
_PHOTO_SIDE = 256


@dataclass(frozen=True)
class Page:
    html: str
    notes: list[str]  # on what the page lacks


def explain_photos(folder: Path, photos: dict[str, np.ndarray], runtime: RuntimeParams) -> Page:
    """`photos` holds each one's pixels by name, as a pack would."""
    card, network = load_network(folder)
    decisions, space, pixels = Decisions.of(card), card.space, list(photos.values())
    images = np.stack([card.preprocessing(one) for one in pixels])
    both = np.concatenate(list(infer(logits_and_features(network), chunks(images, _BATCH))))
    if not np.isfinite(both).all():
        raise UserError(f"The model {folder} gives outputs that are not numbers. Copy it again.")
    logits, features = np.split(both, [space.width], axis=1)
    answers = answers_of(space, decisions.probabilities(space, logits), decisions.thresholds)
    triage, distances = decisions.triage, None
    if triage.rejects:
        distances = TrainingFeatures.read(folder, network.last_width).distances(features)
    decided, columns, notes = triage(answers, distances), columns_of(space), []
    if len(columns) > MOST_COLUMNS:
        notes.append(
            f"Each photo shows {MOST_COLUMNS} of the {len(columns):,} columns. The first to be "
            "left out are the surest noes."
        )

    cards = []
    for row, photo in enumerate(track(pixels, "Explaining", len(pixels))):
        shown = _shown(columns, answers.values[row], answers.confidences[row])
        asked = [(column.span, int(answers.values[row, column.span.column])) for column in shown]
        maps = heat_maps(card, network, [photo] * len(asked), asked)
        if isinstance(maps, str) and maps not in notes:
            notes.append(maps)
        cards.append(
            [
                Answer(
                    column.title,
                    column.values[value],
                    100 * float(answers.confidences[row, span.column]),
                    DECISIONS[decided[row, span.column]] if triage.is_set else None,
                    None if isinstance(maps, str) else heat_picture(maps[number]),
                )
                for number, (column, (span, value)) in enumerate(zip(shown, asked, strict=True))
            ]
        )
    # Last, as it switches the network to its fast layers, which need not give gradients.
    neighbours = _neighbours(folder, card, network, features, runtime)
    if not any(neighbours):
        notes.append(
            "For the likest training photos, run this in the project that trained the model."
        )
    pictures = (picture(one, _PHOTO_SIDE) for one in pixels)
    explained = list(map(Explanation, photos, pictures, cards, neighbours))
    return Page(render_explanations(str(folder), explained, notes), notes)


def _shown(columns: list[Column], values: np.ndarray, confidences: np.ndarray) -> list[Column]:
    """Of one photo's columns, in their own order."""

    def sureness_of_no(column: Column) -> float:
        span = column.span
        is_no = span.stop - span.start == 1 and column.attribute and not values[span.column]
        return float(confidences[span.column]) if is_no else 0

    kept = sorted(columns, key=sureness_of_no)[:MOST_COLUMNS]
    return sorted(kept, key=lambda column: column.span.column)


def _neighbours(
    folder: Path, card: Card, network: Network, features: np.ndarray, runtime: RuntimeParams
) -> list[list[Neighbour]]:
    """For each photo. Outside the model's project there are none."""
    pack = project_pack(folder)
    rows = _trained_rows(folder, card, pack) if pack else np.zeros(0, int)
    if pack is None or not len(rows):
        return [[] for _ in features]
    workers = runtime.loader_threads(on_gpu())
    model = PackModel(card, network, pack, _BATCH, workers, cache_gb=runtime.cache_gb)
    # The cache is keyed by the weights, so a fine-tuned model pays for this once too.
    known = network.last_features(model.cached_features("train"))
    asked = unit_length(features)
    cosines = np.hstack([asked @ unit_length(known[part]).T for part in chunks(rows, 4096)])
    in_pack = pack.rows("train")[rows]
    return [
        [
            _neighbour(pack, in_pack[i], own[i])
            for i in np.argsort(-own, kind="stable")[:_NEIGHBOURS]
        ]
        for own in cosines
    ]


def _trained_rows(folder: Path, card: Card, pack: Pack) -> np.ndarray:
    """The positions in train of the photos that this model has learnt from."""
    rows, recorded = pack.rows("train"), read_trained_on(folder)
    if recorded is None:  # an older model, which only its labels tie to a project
        return np.arange(len(rows) if pack.space == card.space else 0)
    return np.flatnonzero(np.isin(pack.image_digests[rows], recorded))


def _neighbour(pack: Pack, row: int, similarity: float) -> Neighbour:
    codes = {column: pack.labels[row, column.span.column] for column in columns_of(pack.space)}
    labels = {c.title: c.values[code] for c, code in codes.items() if code != UNKNOWN}
    return Neighbour(pack.names[row], picture(pack.image(row)), float(similarity), labels)
