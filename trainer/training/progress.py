"""How far a run has come. It is frozen, and only `fit` moves a run on to the next one."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Progress:
    """The part of the state that is not tensors.

    The data position and all random state follow from the seed, `epoch`, `position` and `update`;
    the learning rate, from those and `history`.
    """

    epoch: int = 0  # finished epochs
    position: int = 0  # updates done in the current epoch
    update: int = 0  # updates done in all, skipped ones included
    skipped: int = 0  # by the loss scaler
    skipped_in_a_row: int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each epoch
    best: dict[str, Any] | None = None  # its epoch, weights (raw or ema) and val metrics

    @property
    def stale_epochs(self) -> int | None:
        """Epochs since the best one; None before there is one."""
        return self.epoch - self.best["epoch"] if self.best else None

    def after_update(self, skipped: bool) -> "Progress":
        return replace(
            self,
            update=self.update + 1,
            position=self.position + 1,
            skipped=self.skipped + skipped,
            skipped_in_a_row=self.skipped_in_a_row + 1 if skipped else 0,
        )

    def after_epoch(self, row: dict[str, float], best: dict[str, Any] | None) -> "Progress":
        history = [*self.history, row]
        return replace(self, epoch=self.epoch + 1, position=0, history=history, best=best)
