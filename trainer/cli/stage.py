"""`python -m stages.NAME`."""

import os
from pathlib import Path

import click

from ..core.code import digest_file, stage_digest
from ..core.errors import UserError, plain_errors
from ..core.files import remove_dead_drafts
from ..core.places import real_project
from ..core.process import own_the_process
from ..pipeline.run_cache import write_hidden_params


def stage_command(stage: str) -> click.Command:
    @click.command(help=f"Run the {stage} stage of dvc.yaml, with the params in params.yaml.")
    @plain_errors()
    def command() -> None:
        own_the_process()
        if stage == "params" or "DVC_STAGE" in os.environ:  # `dvc repro -s` skips that stage
            write_hidden_params()
        if stage == "params":
            return
        _check_installed(stage)
        # A killed job may have been the last to write to a cache or a run's folder.
        remove_dead_drafts(real_project() / "runs")
        from ..pipeline import check, stages

        getattr(stages, stage)(check.checked_params())

    return command


def _check_installed(stage: str) -> None:
    """DVC records the digest, and must not record it beside what other code made."""
    file = Path(digest_file(stage))
    if file.is_file() and file.read_text("utf-8").strip() != stage_digest(stage):
        raise UserError(
            f"The installed Oarlock has other code for {stage} than this project was made with "
            f"({file}). To keep the project's, run `pip install -r requirements.txt`. To move "
            "the project to the installed one, run `oarlock upgrade`."
        )
