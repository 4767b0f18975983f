"""From a pack and its features to suspects.csv and the page. No Paddle."""

from pathlib import Path

import numpy as np

from ..core.console import printable
from ..core.errors import listed
from ..core.files import write_text
from ..core.splits import SPLITS
from ..pack.reader import Pack
from .doubt import standardised
from .page import CAUTION, render_page
from .suspects import rank_labels, write_suspects

_LEAST_SHOWN, _MOST_SHOWN = 100, 2000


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
        "Shown": f"the {shown:,} most doubtful",
        "Judged by": backbone,
    }
    write_suspects(out / "suspects.csv", pack, ranking)
    write_text(out / "index.html", render_page(pack, ranking, features, shown, facts))
    lines = [f"Flagged {len(flagged):,} of {len(cells):,} labels: {by_split}."]
    if unjudged := int((~cells["judged"]).sum()):
        lines.append(f"Not judged, as no unrelated image has the same label: {unjudged:,}.")
    if ranking.pairs:
        pairs = (f"{pair.rarer} and {pair.commoner} ({pair.column})" for pair in ranking.pairs)
        lines.append(f"These look like one: {listed(pairs)}.")
    return [
        *lines,
        CAUTION,
        f"Open {printable(str(out / 'index.html'))} for the {shown:,} most doubtful. "
        "suspects.csv beside it ranks all.",
    ]
