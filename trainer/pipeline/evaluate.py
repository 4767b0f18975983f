"""evaluate: artifacts/model to scores, per-image predictions and artifacts/release."""

from ..evaluation.job import run_evaluation
from .check import Params


def run(params: Params) -> None:
    run_evaluation(params.evaluate, params.runtime)
