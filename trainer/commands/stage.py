"""`python -m stages.NAME`. Each stage imports its code only when it runs: some load Paddle."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..core import paths
from ..core.code import digest_file, stage_digest
from ..core.errors import UserError, plain_errors
from ..core.files import remove_dead_drafts, write_json
from ..core.params import read_params
from ..core.process import own_the_process

# The report is never taken from the run cache.
_SECTIONS = {"prepare": ["data"], "train": ["model", "train"], "evaluate": ["evaluate"]}


def stage_command(stage: str) -> click.Command:
    @click.command(help=f"Run the {stage} stage of dvc.yaml, with the params in params.yaml.")
    @plain_errors()
    def command() -> None:
        own_the_process()
        if stage == "params" or "DVC_STAGE" in os.environ:  # `dvc repro -s` skips that stage
            write_hidden_params()
        if stage != "params":
            _check_installed(stage)
            # A killed job may have been the last to write to a cache or a run's folder.
            remove_dead_drafts(paths.real_project() / "runs")
            _run(stage)

    return command


def _run(stage: str) -> None:
    from .params_check import check_ahead, checked_params

    params = checked_params()
    match stage:
        case "prepare":
            from ..ingest.curation import FOLDER
            from ..ingest.prepare import prepare

            prepare(params.data, paths.DATA, paths.DATA_METRICS, FOLDER, params.runtime.cache_gb)
        case "train":
            from ..training.job import Job
            from ..training.launch import run_job

            check_ahead(params, paths.DATA)
            run_job(Job(params.model, params.train, params.runtime))
        case "evaluate":
            from ..evaluation.job import run_evaluation

            # No dependency of this stage: the outputs are the same with any number of processes.
            processes = max(1, params.train.processes // params.runtime.nodes)
            run_evaluation(params.evaluate, params.runtime, processes)
        case "report":
            from ..report.page import write_report

            shown = params.model_dump(mode="json", include={"data", "evaluate"})
            write_report(params.report, shown)
        case _:
            raise UserError(f"Oarlock has no stage '{stage}'.")


def _check_installed(stage: str) -> None:
    """DVC records the digest, and must not record it beside what other code made."""
    file = Path(digest_file(stage))
    if file.is_file() and file.read_text("utf-8").strip() != stage_digest(stage):
        raise UserError(
            f"The installed Oarlock has other code for {stage} than this project was made with "
            f"({file}). To keep the project's, run `pip install -r requirements.txt`. To move "
            "the project to the installed one, run `oarlock upgrade`."
        )


def write_hidden_params() -> None:
    """Write the params that DVC's run cache overlooks into files that the stages depend on.

    It drops every key named `size` or `nfiles`, at any depth, before it hashes a stage's inputs
    (dvc/stage/cache.py), and would restore a run that was made with another value.
    """
    params = read_params()
    for stage, sections in _SECTIONS.items():
        hidden = [pair for name in sections for pair in _hidden(params.get(name), name)]
        write_json(Path(f"artifacts/params/{stage}.json"), dict(sorted(hidden)))


def _hidden(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("size", "nfiles"):
                yield f"{path}.{key}", repr(item)
            else:
                yield from _hidden(item, f"{path}.{key}")
