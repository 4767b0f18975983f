"""`oarlock compare`, from the names of the runs to the result."""

from dataclasses import asdict, dataclass
from typing import Any

from ..core.errors import UserError
from ..core.yaml12 import load_yaml
from .comparison import Comparison, compare_predictions
from .sides import Side, load_side, seed_commands
from .store import WORKSPACE, open_store


@dataclass(frozen=True)
class Compared:
    a: Side
    b: Side
    result: Comparison
    more_seeds: list[str]  # commands

    def to_json(self) -> dict[str, Any]:
        """A side of several runs adds their standard deviation, as `sd_a` or `sd_b`."""
        scores = {name: asdict(one) for name, one in self.result.scores.items()}
        for name in scores:
            named = zip(("sd_a", "sd_b"), self.result.spreads[name], strict=True)
            scores[name] |= {key: spread for key, spread in named if spread is not None}
        return scores


def compare_runs(a: str, b: str, split: str, rescore: bool, fetch: bool) -> Compared:
    with open_store(fetch) as store:
        first, second = load_side(store, a, split), load_side(store, b, split)
        if rescore:
            from .rescore import rescored

            first = rescored(store, first, second.runs[0], split)
        text = store.read(WORKSPACE, ["params.yaml"]).get("params.yaml", "{}")
    runs = [[run.predictions for run in side.runs] for side in (first, second)]
    trained = [run.trained for run in (*first.runs, *second.runs) if run.trained is not None]
    result = compare_predictions(runs[0], runs[1], trained=trained, split=split)
    options = (" --split val" if split == "val" else "") + (" --rescore" if rescore else "")
    written = load_yaml(text, "params.yaml") or {}
    return Compared(first, second, result, seed_commands([first, second], written, options))


def require_fresh(side: Side) -> None:
    """A gate must not pass a change that nobody has run."""
    if stale := [note for run in side.runs for note in run.stale]:
        raise UserError(f"The gate cannot judge B. {stale[0]}")


def require_slices(result: Comparison) -> None:
    if not result.slices:
        raise UserError("--slices: the runs have none. Name a column in data.slices, and run B.")
