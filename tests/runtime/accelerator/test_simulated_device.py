"""Runs the tests marked `gpu` on the simulated device, all in one child process."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.simulated_device.build import ROOT, environment, why_unavailable


@pytest.mark.slow
def test_the_gpu_tests_pass_on_the_simulated_device(tmp_path):
    if reason := why_unavailable():
        pytest.skip(reason)
    report = tmp_path / "report.xml"
    options = [f"--junitxml={report}", f"--basetemp={tmp_path / 'child'}", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *options]
    result = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    # A device that failed to load would leave them all skipped.
    skips = [skip.get("message") for skip in ElementTree.parse(report).iter("skipped")]
    assert [message for message in skips if message != "collection skipped"] == []
