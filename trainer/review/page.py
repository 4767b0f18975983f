"""The review page: one file that loads nothing, in the report's style."""

import base64
import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from PIL import Image

from ..core.splits import SPLITS
from ..pack.reader import Pack
from .suspects import Ranking

CAUTION = (
    "Correcting test labels on a model's advice flatters that model: its disagreements get a "
    "second look, and its shared mistakes do not. Decide from the photo, and compare only runs "
    "that are scored on the same labels."
)
_TEMPLATES = Path(__file__).with_name("templates")
_STYLES = (Path(__file__).parents[1] / "reporting/templates/page.css", _TEMPLATES / "review.css")
_SIMILAR = 5
_SIDE, _SIMILAR_SIDE = 256, 96  # pixels; about 12 kB and 2.5 kB a photo


def render_page(
    pack: Pack, ranking: Ranking, features: np.ndarray, shown: int, facts: dict[str, str]
) -> str:
    """With the first `shown` cells of the ranking."""
    script = (_TEMPLATES / "review.js").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string((_TEMPLATES / "review.html").read_text("utf-8")).render(
        style=Markup("".join(file.read_text("utf-8") for file in _STYLES)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        facts=facts,
        caution=CAUTION,
        pairs=ranking.pairs,
        data=_data(pack, ranking, features, ranking.cells[:shown]),
    )


def _data(pack: Pack, ranking: Ranking, features: np.ndarray, cells: np.ndarray) -> dict[str, Any]:
    doubted = np.unique(cells["row"])
    labelled = len(features) - pack.unlabelled
    similar = dict(zip(doubted.tolist(), nearest(features, doubted, labelled), strict=True))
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
            "picture": _picture(pack.image(row), _SIDE if row in similar else _SIMILAR_SIDE),
        }
        for row in set(similar).union(*similar.values())
    }
    columns = {
        number: {"name": column.name, "labels": column.labels, "binary": column.binary}
        for number, column in ranking.columns.items()
    }
    return {"columns": columns, "images": images, "suspects": suspects}


def nearest(features: np.ndarray, rows: np.ndarray, among: int) -> list[list[int]]:
    """For each of `rows`, the likest others among the first so many, by cosine similarity."""
    pool = features[:among]
    lengths = np.sqrt(np.einsum("ij,ij->i", pool, pool)) + 1e-12
    count, found = min(_SIMILAR, among - 1), []
    for part in np.array_split(rows, -(-len(rows) // 64)):
        for row, distance in zip(part, -(features[part] @ pool.T) / lengths, strict=True):
            distance[row : row + 1] = np.inf
            best = np.argpartition(distance, count)[:count]
            found.append(best[np.lexsort((best, distance[best]))].tolist())
    return found


def _picture(pixels: np.ndarray, side: int) -> str:
    image, data = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side))
    # The page enlarges a tiny image, and JPEG's blocks with it.
    image.save(data, "jpeg", quality=95 if max(image.size) <= 64 else 80, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
