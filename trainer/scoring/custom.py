"""Users' own metrics: `callable(outcome, **args)` gives one number."""

import math
import reprlib
from collections.abc import Mapping

from ..core.errors import UserError
from ..core.params import MetricPart
from ..core.plugins import bind_plugin
from .headline import SCORES
from .outcome import Outcome


class CustomMetrics:
    def __init__(self, parts: Mapping[str, MetricPart], key: str) -> None:
        """`key` is the param that holds them, for messages."""
        self._key, self._parts = key, parts
        for name in parts:
            # DVC's diff fails on a metric with a dot in its name.
            if name in ("n", "loss", "auto", *SCORES) or not name.isidentifier():
                raise UserError(
                    f"'{name}' is taken, or is not only letters, digits and _.", key=key
                )
        self._callables = {
            name: bind_plugin(part.type, part.args, f"{key}.{name}", "outcome")
            for name, part in parts.items()
        }

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __call__(self, outcome: Outcome) -> dict[str, float]:
        scores = {}
        for name, part in self._parts.items():
            given = self._callables[name](outcome)
            try:
                score = float(given)
            except (TypeError, ValueError):
                score = math.nan
            if not math.isfinite(score):
                fault = f"{part.type} gave {reprlib.repr(given)}, and must give one finite number."
                raise UserError(fault, key=f"{self._key}.{name}")
            scores[name] = round(score, 4)
        return scores
