"""A review: from frozen pretrained features to suspects.csv and the page."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ...core import paths
from ...core.console import printable
from ...core.errors import UserError, listed
from ...core.files import write_text
from ...core.labels import SPLITS
from ...core.params import parse_section
from ...core.plugins import is_plugin
from ...data.pack import Pack
from ...models.config import ModelParams
from ...report.rendering import nearest, picture, render
from ...runtime.config import DeviceName, RuntimeParams
from ...runtime.cuda import forbid_tf32
from ...runtime.startup import load_paddle
from ..params_check import checked_params
from .suspects import Ranking, rank_labels, standardised, write_suspects

_WEIGHTS, _PATCH = "facebook/dinov2-small", 14
_SIDE = 168  # a smaller one misses more wrong labels
_MOST_ENLARGED = 4
_LEAST_SHOWN, _MOST_SHOWN = 100, 2000
_SIMILAR = 5
_PHOTO_SIDE, _SIMILAR_SIDE = 256, 96  # pixels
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
    model = choose_backbone(params.model, pack, pretrained, size)
    out.mkdir(parents=True, exist_ok=True)  # a wrong --out should not wait for the features
    backbone = "{} at {} x {}".format(printable(str(model.pretrained)), *model.image_size)
    source = "" if model.local_weights else " It is downloaded unless this machine has it."
    print(f"Judging labels by frozen features of {backbone}.{source}", flush=True)
    own = params.model
    if own.freeze is True and model.pretrained == own.pretrained and model != own:
        print(f"--size {_side(own)} would reuse train's features, and miss more.", flush=True)
    features = pack_features(model, pack, params.evaluate.device, params.runtime)
    print("\n".join(write_review(pack, features, backbone, out, top)))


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
    from ...models.preprocessing import Preprocessing
    from ...models.pretrained_weights import find_pretrained
    from ...models.store import start_network
    from ...runtime.device import on_gpu, set_repeatable
    from ...runtime.reservation import using_free_device

    forbid_tf32()
    with using_free_device(device, "evaluate.device"):
        set_repeatable(True)
        weights, (height, width) = find_pretrained(model), model.image_size
        preprocessing = Preprocessing(height, width, model.center_crop, letterbox=model.letterbox)
        config = ModelConfig(
            weights.architecture,
            pack.space,
            preprocessing,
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
    pack: Pack, features: np.ndarray, backbone: str, out: Path, top: int | None = None
) -> list[str]:
    """Gives lines that say what was found. `top` is how many suspects the page shows."""
    features = standardised(features)
    ranking = rank_labels(pack, features)
    cells, flagged = ranking.cells, np.flatnonzero(ranking.cells["flagged"])
    shown = min(
        len(cells), top or int(np.clip(flagged.max(initial=0) + 1, _LEAST_SHOWN, _MOST_SHOWN))
    )
    counts = np.bincount(pack.index["split"][cells["row"][flagged]], minlength=len(SPLITS))
    by_split = listed(f"{count:,} in {split}" for split, count in zip(SPLITS, counts, strict=True))
    facts = {
        "Labels": f"{len(cells):,}",
        "Flagged": f"{len(flagged):,}: {by_split}",
        "Shown": f"the {shown:,} most suspect",
        "Judged by": backbone,
    }
    write_suspects(out / "suspects.csv", pack, ranking)
    data = _page_data(pack, ranking, features, cells[:shown])
    page = render("review", facts=facts, caution=_CAUTION, pairs=ranking.pairs, data=data)
    write_text(out / "index.html", page)
    lines = [f"Flagged {len(flagged):,} of {len(cells):,} labels: {by_split}."]
    if unjudged := int((~cells["judged"]).sum()):
        lines.append(f"Not judged, as no unrelated image has the same label: {unjudged:,}.")
    if ranking.pairs:
        pairs = (f"{pair.rarer} and {pair.commoner} ({pair.column})" for pair in ranking.pairs)
        lines.append(f"These look like one: {listed(pairs)}.")
    return [
        *lines,
        _CAUTION,
        f"Open {printable(str(out / 'index.html'))} for the {shown:,} most suspect. "
        "suspects.csv beside it ranks all.",
    ]


def _page_data(
    pack: Pack, ranking: Ranking, features: np.ndarray, cells: np.ndarray
) -> dict[str, Any]:
    rows, labelled = np.unique(cells["row"]), features[: len(features) - pack.unlabelled]
    found = nearest(features[rows], labelled, _SIMILAR + 1)[0].tolist()
    similar = {
        row: [other for other in others if other != row][:_SIMILAR]
        for row, others in zip(rows.tolist(), found, strict=True)
    }
    suspects = []
    for cell in cells:
        row, column = int(cell["row"]), ranking.columns[int(cell["column"])]
        labels = pack.labels[:, cell["column"]]
        suspects.append(
            {
                "image": row,
                "column": int(cell["column"]),
                "given": column.text(labels[row]),
                "suggested": column.text(cell["suggested"]),
                "givenShare": f"{1 - cell['score']:.0%}" if cell["judged"] else "too rare to judge",
                "suggestedShare": f"{cell['confidence']:.0%}",
                "flagged": bool(cell["flagged"]),
                "similar": [[other, column.text(labels[other])] for other in similar[row]],
            }
        )
    images = {
        row: {
            "name": pack.names[row],
            "split": SPLITS[pack.index["split"][row]],
            "picture": picture(pack.image(row), _PHOTO_SIDE if row in similar else _SIMILAR_SIDE),
        }
        for row in set(similar).union(*similar.values())
    }
    columns = {
        number: {"name": column.name, "labels": column.labels, "binary": column.binary}
        for number, column in ranking.columns.items()
    }
    return {"columns": columns, "images": images, "suspects": suspects}
