"""The one inference loop, and the cache in runs/features/ that spares a frozen backbone from it."""

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import paddle

from ..core.cache import DEFAULT_GB, Cache
from ..core.console import track
from ..core.process import ordered_map
from ..data.loader import plain_images
from ..data.pack import Pack
from ..models.model_folder import ModelConfig
from ..models.network import Network
from ..models.preprocessing import Preprocessing
from ..runtime.config import AmpParams
from ..runtime.cpu_kernels.fast_layers import speed_up
from ..runtime.device import on_gpu, upload
from ..runtime.identity import feature_code_digest, machine_kind
from ..runtime.precision import FLOAT32, autocast, uses_amp
from ..runtime.process_group import ProcessGroup

Forward = Callable[[paddle.Tensor], paddle.Tensor]
# A batch's size can change the last bits of its results. So it never depends on free memory, and
# a short batch is padded.
_CPU_BATCH, _LARGEST_BATCH = 24, 256
_SAVED_BATCHES = 16  # at a time: the most that an interruption loses


def infer(
    forward: Forward, batches: Iterable[np.ndarray], amp: AmpParams = FLOAT32
) -> Iterator[np.ndarray]:
    """Each batch's outputs, in float32. The caller puts the network in evaluation mode."""
    return (outputs.numpy() for outputs in _on_device(forward, batches, amp))


def infer_together(forward: Forward, batches: Iterable[np.ndarray], amp: AmpParams) -> np.ndarray:
    """The outputs of one or more batches, joined. It waits for the device once, at the end."""
    return paddle.concat(list(_on_device(forward, batches, amp))).numpy()


def _on_device(
    forward: Forward, batches: Iterable[np.ndarray], amp: AmpParams
) -> Iterator[paddle.Tensor]:
    for batch in batches:
        with paddle.no_grad(), autocast(amp):
            outputs = forward(upload(batch))
        yield outputs.astype("float32")


def chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Each row once, with a short last chunk and no padding."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def pack_batches(
    pack: Pack, preprocessing: Preprocessing, parts: Iterable[np.ndarray], workers: int
) -> Iterator[np.ndarray]:
    return ordered_map(
        lambda rows: plain_images(pack, preprocessing, rows), parts, workers, workers + 1
    )


def frozen_features(
    config: ModelConfig,
    network: Network,
    pack: Pack,
    splits: dict[str, AmpParams],
    batch_size: int,
    workers: int,
    group: ProcessGroup,
    cache_gb: float = DEFAULT_GB,
    positions: np.ndarray | slice = slice(None),
) -> dict[str, np.ndarray]:
    """Collective. float32 [images, features] for each split, the same bytes whether kept or new.

    `batch_size` is the stage's own. With no backward pass, a GPU has room for several times that.
    `positions` are those of the wanted images within each split.
    """
    network.eval()
    speed_up(network, fixed=True)  # whoever computes them must get the same bits
    batch = min(max(4 * batch_size, 32), _LARGEST_BATCH) if on_gpu() else _CPU_BATCH
    fingerprint, width = _fingerprint(network, batch), network.feature_width
    slots = functools.cache(lambda: _slots_that_round_alike(network, batch))

    def compute(rows: np.ndarray, amp: AmpParams) -> np.ndarray:
        """Collective. An image's features do not depend on the others in its batch."""
        features = np.zeros((len(rows), width), np.float32)
        mine = np.array_split(np.arange(len(rows)), group.world_size)[group.rank]
        if len(mine):
            number, turn = np.divmod(np.arange(len(mine)), len(slots()))
            places = number * batch + slots()[turn]
            padded = np.full((number[-1] + 1) * batch, rows[0])
            padded[places] = rows[mine]
            batches = pack_batches(pack, config.preprocessing, chunks(padded, batch), workers)
            # Adding turns -0 into 0, as a sum over several processes does.
            features[mine] += infer_together(network.features, batches, amp)[places]
        return group.all_reduce_array(features)

    result, computed = {}, 0
    for split, amp in splits.items():
        precision = f"{amp.level}-{amp.dtype}" if uses_amp(amp) else "float32"
        cache = Cache("features", [fingerprint, precision], cache_gb) if group.is_main else None
        rows = pack.rows(split)[positions]
        keys = pack.packed_digests(rows)
        features, missing = _kept(cache, keys, width, group)
        parts = chunks(missing, _SAVED_BATCHES * batch)
        for part in track(parts, f"Features of {split}", len(parts)) if group.is_main else parts:
            features[part] = compute(rows[part], amp)
            if cache:
                for place in part:
                    cache.put(keys[place], features[place].tobytes())
                cache.flush()
        result[split], computed = features, computed + len(missing)
    if group.is_main:
        kept = sum(map(len, result.values())) - computed
        print(f"Features of {' and '.join(splits)}: {computed:,} computed, {kept:,} reused.")
    return result


def _slots_that_round_alike(network: Network, batch: int) -> np.ndarray:
    """The places in a batch that are given images. The others hold padding.

    MKL sums the rows at the edge of a thread's part of a product in another order. Which those are
    depends on the processor and the threads, so one image is tried in every place.
    """
    if on_gpu():
        return np.arange(batch)
    noise = np.random.RandomState(0).randint(256, size=(1, *network.size, 3), dtype=np.uint8)
    outputs = infer_together(network.features, [noise.repeat(batch, 0)], FLOAT32)
    bits = [row.tobytes() for row in outputs]
    usual = Counter(bits).most_common(1)[0][0]
    return np.flatnonzero([one == usual for one in bits])


def _fingerprint(network: Network, batch: int) -> list[object]:
    """All, beside an image and the precision, that decides the bits of its features."""
    weights = hashlib.sha256()
    for tensor in network.backbone.state_dict().values():
        weights.update(tensor.numpy().tobytes())
    shape = [network.feature_key, network.feature_width, batch]
    kernels = [network.fast_paths, network.cpu_dtype, network.layout]
    return [weights.hexdigest(), shape, kernels, feature_code_digest(), machine_kind()]


def _kept(
    cache: Cache | None, keys: list[int], width: int, group: ProcessGroup
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. The features in the main process's cache, and the places of those it lacks."""
    features, found = np.zeros((len(keys), width), np.float32), np.zeros(len(keys), np.int64)
    for part in chunks(np.arange(len(keys)), 4096):
        for place in part:
            if cache and (value := cache.get(keys[place])):
                features[place], found[place] = np.frombuffer(value, np.float32), 1
        found[part] = group.all_reduce_array(found[part])
        if found[part].any():
            features[part] = group.all_reduce_array(features[part])
    return features, np.flatnonzero(found == 0)
