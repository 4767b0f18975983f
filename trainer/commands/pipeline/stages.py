"""The four stages. Each imports its own code only when it runs, since some load Paddle."""

from ...core import paths
from .check import Params, check_ahead


def prepare(params: Params) -> None:
    from ...ingest.curation.sheet import FOLDER
    from ...ingest.prepare import prepare

    prepare(params.data, paths.DATA, paths.DATA_METRICS, FOLDER, params.runtime.cache_gb)


def train(params: Params) -> None:
    from ...training.job import Job
    from ...training.launch import run_job

    check_ahead(params, paths.DATA)
    run_job(Job(params.model, params.train, params.runtime))


def evaluate(params: Params) -> None:
    from ...evaluation.job import run_evaluation

    # No dependency of this stage: the outputs are the same with any number of processes.
    processes = max(1, params.train.processes // params.runtime.nodes)
    run_evaluation(params.evaluate, params.runtime, processes)


def report(params: Params) -> None:
    from ...report.page import write_report

    sections = {"data": params.data, "evaluate": params.evaluate}
    write_report(params.report, {key: one.model_dump(mode="json") for key, one in sections.items()})
