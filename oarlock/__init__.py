"""Oarlock trains image classifiers and attribute recognisers on PaddlePaddle, as a DVC pipeline.

The names in `__all__` are public, and docs/predict.md describes them. The rest is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.core.errors import UserError
    from trainer.serving.predictor import Prediction, Predictor
    from trainer.version import __version__

__all__ = ["Prediction", "Predictor", "UserError", "__version__"]

_HOMES = {
    "__version__": "version",
    "Prediction": "serving.predictor",
    "Predictor": "serving.predictor",
    "UserError": "core.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
    return getattr(importlib.import_module(f"oarlock._trainer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
