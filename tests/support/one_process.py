"""A pytest plug-in for scripts/wine.sh: skips each test that needs git or a second Python."""

import shutil
import subprocess
from pathlib import Path

import pytest

PROGRAMS = {"git", "dvc", "python"}


@pytest.fixture(scope="session", autouse=True)
def _one_process():
    start, find = subprocess.Popen.__init__, shutil.which

    def refuse(program):
        if (name := Path(program).stem) in PROGRAMS:
            pytest.skip(f"needs a second process: {name}")

    def popen(self, args, *rest, **options):
        refuse(args if isinstance(args, str) else args[0])
        start(self, args, *rest, **options)

    def which(program, *rest, **options):
        if not (found := find(program, *rest, **options)):
            refuse(program)
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", popen)
        patch.setattr(shutil, "which", which)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if "train.processes: several do not run on Windows" in str(error):
            pytest.skip("needs a second process: a worker")
        raise
