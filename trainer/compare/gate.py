"""Whether a comparison should stop a pull request."""

from dataclasses import dataclass

from ..core.errors import UserError
from ..scoring.headline import GATED
from .comparison import WORSE, Comparison, Slice

EXIT_CODE = 3  # 1 is an error, and 2 a slip in the command line


@dataclass(frozen=True)
class Gate:
    margin: float  # in points
    watched: list[str]
    scores: list[str]  # those that fell by more than the margin
    slices: list[Slice]  # likewise

    @property
    def fails(self) -> bool:
        return bool(self.scores or self.slices)


def apply_gate(result: Comparison, margin: float, slices: bool) -> Gate:
    """A score fails when its whole interval lies below minus the margin."""
    watched = [name for name in GATED if name in result.scores]
    if not watched:
        raise UserError("--fail-if-worse watches acc1 and ma, and the runs share neither.")
    fallen = [name for name in watched if result.scores[name].high < -margin]
    if not slices:
        return Gate(margin, watched, fallen, [])
    weak = [one for one in result.slices if one.verdict == WORSE and one.difference.high < -margin]
    return Gate(margin, [*watched, "the slices"], fallen, weak)
