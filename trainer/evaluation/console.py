"""What evaluate prints."""

from typing import Any

from ..core.console import printable
from ..core.errors import listed
from ..core.params import flatten
from ..scoring.columns import column_of
from .triage import attribute_lines


def say_scores(metrics: dict[str, dict[str, Any]], details: dict[str, Any]) -> None:
    if not metrics:
        print("Val and test are empty, so there is nothing to score.")
    for split, scores in metrics.items():
        print(f"{split}: {scores['n']:,} images, loss {scores['loss']:.4f}")
        flat = flatten(scores)
        columns = [name for name in flat if column_of(name)]
        hidden = ["n", "loss", *(columns if "acc1" in flat and len(columns) == 1 else ())]
        width = max(14, *map(len, flat)) + 1
        for name, value in flat.items():
            ends = details[split]["intervals"].get(name)
            spread = f"  (95%: {ends['low']:.2f} to {ends['high']:.2f})" if ends else ""
            if name not in hidden:
                print(f"  {name:<{width}}{value:7.{2 if ends else 4}f}{spread}")
        for line in attribute_lines(details[split]):
            print(printable(f"  {line}"))
        if names := details[split]["unscorable"]:
            print(f"  Left out of ma and map, with no positive or no negative: {listed(names)}.")
        for column, found in details[split]["slices"].items():
            if rows := found["values"]:
                print(printable(f"  Weakest {column}: {_slice(rows[0])}"))


def _slice(row: dict[str, Any]) -> str:
    name, one = next(iter(row["scores"].items()))
    ends = f"(95%: {one['low']:.2f} to {one['high']:.2f})"
    return f"{row['value'] or '(unknown)'}, n = {row['n']:,}, {name} {one['score']:.2f}  {ends}"
