"""train: artifacts/data to artifacts/model."""

from ..training.job import Job
from ..training.launch import run_job
from .check import Params, check_ahead


def run(params: Params) -> None:
    job = Job(params.model, params.train, params.runtime)
    check_ahead(params, job.data)
    run_job(job)
