"""The real DVC and stages, all in this process: a new one takes seconds to load Paddle."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from dvc.repo import Repo

from tests.support.internals import run_stage
from tests.support.projects import STAGES, environment


@contextmanager
def dvc_here(apart=()):
    """Yields the working folder's repository, and a list that gains each of STAGES that runs.

    The stages in `apart` get a process of their own.
    """
    ran = []

    def run(_shell, command, cwd, env, **_):
        stage = command.removeprefix("python -m stages.")
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(cwd)
            for name in env.keys() - os.environ.keys():
                patch.setenv(name, env[name])
            if stage in apart:
                subprocess.run([sys.executable, "-m", f"stages.{stage}"], check=True)
            else:
                run_stage(stage)
        if stage in STAGES:
            ran.append(stage)

    with pytest.MonkeyPatch.context() as patch, Repo() as repo:
        patch.setattr("dvc.stage.run._run", run)
        for name, value in environment().items():
            if name.startswith("GIT_"):
                patch.setenv(name, value)
        yield repo, ran


def repro(*targets, apart=()):
    """The stages that ran."""
    with dvc_here(apart) as (repo, ran):
        repo.reproduce(list(targets) or None)
    return ran


def experiment(target, *changes, **options):
    """The stages that ran. Each change is as `dvc exp run -S` takes it."""
    with dvc_here() as (repo, ran):
        assert repo.experiments.run([target], params=changes, **options)
    return ran
