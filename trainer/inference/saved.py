"""Running a saved model over a split of a pack."""

import numpy as np

from ..core.console import track
from ..cpu_kernels.fast_layers import speed_up
from ..models.card import Card
from ..models.network import Network
from ..pack.reader import Pack
from ..runtime.config import AmpParams
from ..runtime.precision import FLOAT32
from ..runtime.process_group import ProcessGroup
from .features import frozen_features
from .loop import chunks, infer, pack_batches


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
        features = frozen_features(
            card, network, pack, {split: amp}, batch_size, workers, ProcessGroup()
        )
        return np.concatenate(
            list(infer(network.classify, chunks(features[split], batch_size), amp))
        )
    parts = chunks(pack.rows(split), batch_size)
    batches = track(
        pack_batches(pack, card.preprocessing, parts, workers), f"Scoring {split}", len(parts)
    )
    return np.concatenate(list(infer(network, batches, amp)))
