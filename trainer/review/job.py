"""From a pack and its features to suspects.csv and the page. No Paddle."""

from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import printable
from ..core.errors import listed
from ..core.files import write_text
from ..core.splits import SPLITS
from ..pack.reader import Pack
from ..reporting.pictures import nearest, picture
from ..reporting.templating import render
from .doubt import standardised
from .suspects import Ranking, rank_labels, write_suspects

_LEAST_SHOWN, _MOST_SHOWN = 100, 2000
_SIMILAR = 5
_PHOTO_SIDE, _SIMILAR_SIDE = 256, 96  # pixels
_CAUTION = (
    "Correcting test labels on a model's advice flatters that model: its disagreements get a "
    "second look, and its shared mistakes do not. Decide from the photo, and compare only runs "
    "that are scored on the same labels."
)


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
