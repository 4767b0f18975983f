"""Running a saved model over a split of a pack."""

import numpy as np

from trainer.core.console import track
from trainer.data.pack import Pack
from trainer.models.card import Card
from trainer.models.network import Network
from trainer.runtime.config import AmpParams
from trainer.runtime.fast_layers import speed_up
from trainer.runtime.features import frozen_features
from trainer.runtime.inference import chunks, infer, pack_batches
from trainer.runtime.precision import FLOAT32
from trainer.runtime.team import Team


def pack_logits(
    card: Card,
    network: Network,
    pack: Pack,
    split: str,
    batch_size: int,
    workers: int,
    amp: AmpParams = FLOAT32,
) -> np.ndarray:
    """float32 [images, outputs], for a split that is not empty."""
    speed_up(network)
    if card.frozen:
        features = frozen_features(card, network, pack, {split: amp}, batch_size, workers, Team())
        return np.concatenate(list(infer(network.head, chunks(features[split], batch_size), amp)))
    parts = chunks(pack.rows(split), batch_size)
    batches = track(pack_batches(pack, card.view, parts, workers), f"Scoring {split}", len(parts))
    return np.concatenate(list(infer(network, batches, amp)))
