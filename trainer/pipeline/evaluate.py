"""evaluate: artifacts/model to scores, per-image predictions and artifacts/release."""

from ..evaluation.job import run_evaluation
from .check import Params


def run(params: Params) -> None:
    # No dependency of this stage: the outputs are the same with any number of processes.
    processes = max(1, params.train.processes // params.runtime.nodes)
    run_evaluation(params.evaluate, params.runtime, processes)
