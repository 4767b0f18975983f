"""A user's post-process: `callable(probabilities, space, **args)` gives new probabilities."""

from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.labels import LabelSpace
from ..core.plugins import bind_plugin, is_projects_own


class Postprocess:
    def __init__(self, name: str, args: dict[str, Any], place: str) -> None:
        """`place` is where `name` was written, for messages."""
        self.name, self.args, self._place = name, args, place
        if not is_projects_own(name, f"{place}.type"):
            raise UserError(
                f"{place}: '{name}' is not the project's own code. A post-process must be defined "
                "under plugins/evaluate/, as in plugins.evaluate.mine:function. Run this in the "
                "folder that holds plugins/."
            )
        self._callable = bind_plugin(name, args, place, "probabilities", "space")

    def __call__(self, space: LabelSpace, probabilities: np.ndarray) -> np.ndarray:
        result = np.asarray(self._callable(probabilities, space))
        if result.shape != probabilities.shape or result.dtype.kind not in "biuf":
            raise UserError(
                f"{self._place}: {self.name} must return numbers in the shape that it was given, "
                f"{list(probabilities.shape)}; it gave {result.dtype} {list(result.shape)}."
            )
        if not ((result >= 0) & (result <= 1 + 1e-6)).all():
            raise UserError(
                f"{self._place}: {self.name} gave a value that is not a probability from 0 to 1."
            )
        return np.minimum(result.astype(np.float64), 1)
