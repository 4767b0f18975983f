"""Runs the tests marked `gpu` on the simulated device, all in one child process."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.simulated_device.build import ROOT, environment, why_unavailable

_MARK = re.compile(rb"mark\.gpu\b")


@pytest.mark.slow
def test_the_gpu_tests_pass_on_the_simulated_device(tmp_path):
    if reason := why_unavailable():
        pytest.skip(reason)
    report = tmp_path / "report.xml"
    options = [f"--junitxml={report}", f"--basetemp={tmp_path / 'child'}", "-p", "no:cacheprovider"]
    # Collecting the other files would only cost their imports.
    files = [file for file in ROOT.glob("tests/**/test_*.py") if _MARK.search(file.read_bytes())]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *options, *sorted(files)]
    result = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    # A device that failed to load would leave them all skipped.
    skips = [skip.get("message") for skip in ElementTree.parse(report).iter("skipped")]
    assert [message for message in skips if message != "collection skipped"] == []
