"""A frozen backbone's features, computed once and kept in runs/features/."""

import hashlib
import shutil
from pathlib import Path

import numpy as np

from ..core.console import track
from ..core.files import atomic_file, value_digest
from ..cpu_kernels.fast_layers import speed_up
from ..models.card import Card
from ..models.network import Network
from ..pack.reader import Pack
from ..runtime.config import AmpParams, runs_folder
from ..runtime.device import on_gpu
from ..runtime.identity import code_digest, machine_kind
from ..runtime.precision import uses_amp
from ..runtime.process_group import ProcessGroup
from .loop import chunks, infer_together, pack_batches

# A batch's size can change the last bits of its results, so it never depends on free memory.
_CPU_BATCH, _LARGEST_BATCH = 32, 256
_SHARD_BATCHES = 16  # in a file: the most that an interruption loses
_SETS_KEPT = 5


def frozen_features(
    card: Card,
    network: Network,
    pack: Pack,
    splits: dict[str, AmpParams],
    batch_size: int,
    workers: int,
    group: ProcessGroup,
) -> dict[str, np.ndarray]:
    """Collective. float32 [images, features] for each split, the same bytes whether kept or new.

    `batch_size` is the stage's own. With no backward pass, a GPU has room for several times that.
    """
    network.eval()
    speed_up(network)  # whoever computes them must get the same bits
    folder = runs_folder() / "features" / _key(card, network, pack)
    width = network.feature_width
    batch = min(max(4 * batch_size, _CPU_BATCH), _LARGEST_BATCH) if on_gpu() else _CPU_BATCH

    def compute(rows: np.ndarray, amp: AmpParams) -> bytes:
        features = np.zeros((len(rows), width), np.float32)
        if mine := chunks(np.arange(len(rows)), batch)[group.rank :: group.world_size]:
            batches = pack_batches(pack, card.preprocessing, (rows[part] for part in mine), workers)
            features[np.concatenate(mine)] = infer_together(network.features, batches, amp)
        return group.all_reduce_array(features).tobytes()

    result, computed = {}, 0
    for split, amp in splits.items():
        shards, data = chunks(pack.rows(split), _SHARD_BATCHES * batch), bytearray()
        shown = track(shards, f"Features of {split}", len(shards)) if group.is_main else shards
        for number, rows in enumerate(shown):
            path = folder / f"{split}{_variant(network, amp, batch)}-{number}.bin"
            if not (shard := group.broadcast(_read(path) if group.is_main else b"")):
                shard, computed = compute(rows, amp), computed + len(rows)
                if group.is_main:
                    with atomic_file(path) as draft:
                        draft.write_bytes(hashlib.sha256(shard).digest() + shard)
            data += shard
        result[split] = np.frombuffer(data, np.float32).reshape(-1, width)
    if group.is_main:
        kept = sum(map(len, result.values())) - computed
        print(f"Features of {' and '.join(splits)}: {computed:,} computed, {kept:,} reused.")
        _thin(folder)
    return result


def _key(card: Card, network: Network, pack: Pack) -> str:
    weights = hashlib.sha256()
    for tensor in network.backbone.state_dict().values():
        weights.update(tensor.numpy().tobytes())
    shape = [network.feature_key, network.fast_paths]
    return value_digest([pack.digest, weights.hexdigest(), shape, code_digest(), machine_kind()])[
        :16
    ]


def _variant(network: Network, amp: AmpParams, batch: int) -> str:
    """What else decides a GPU's bits."""
    if not on_gpu():
        return ""
    precision = f"{amp.level}-{amp.dtype}" if uses_amp(amp) else "float32"
    return f"-{precision}-{network.layout}-{batch}"


def _read(path: Path) -> bytes:
    """Nothing, where the file is absent or damaged."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return b""
    return data[32:] if hashlib.sha256(data[32:]).digest() == data[:32] else b""


def _thin(current: Path) -> None:
    current.touch()
    sets = sorted(current.parent.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True)
    for old in sets[_SETS_KEPT:]:
        shutil.rmtree(old, ignore_errors=True)
