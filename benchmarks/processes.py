"""Starting the contenders: Oarlock's stages in a scratch project, and the programs beside it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import harmonic_mean
from typing import Any

import click

from benchmarks.contest import Figures
from trainer.core.yaml12 import dump_yaml

ROOT = Path(__file__).resolve().parents[1]
_PEERS = ROOT / ".venv-peers"


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float  # resident; both sizes are 0 where /proc cannot say
    anonymous_mb: float  # the most seen, which leaves out mapped files


def run_python(
    arguments: list[str], folder: Path = ROOT, python: str = sys.executable, status: int = 0
) -> Finished:
    """`status` is the exit status to expect."""
    # Under `dvc exp run`, DVC_ROOT would send the runs to the real project.
    variables = os.environ | {"PYTHONPATH": str(ROOT), "DVC_ROOT": str(folder)}
    variables["DVC_NO_ANALYTICS"] = "1"
    command, most = [python, *arguments], {"VmHWM": 0.0, "RssAnon": 0.0}
    began, cpu_before = time.perf_counter(), sum(os.times()[2:4])
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log) as child:
            while child.poll() is None:
                with suppress(OSError):
                    text = Path(f"/proc/{child.pid}/status").read_text()
                    for key, kilobytes in re.findall(r"(VmHWM|RssAnon):\s*(\d+)", text):
                        most[key] = max(most[key], int(kilobytes) / 1024)
                time.sleep(0.05)
        seconds, cpu_seconds = time.perf_counter() - began, sum(os.times()[2:4]) - cpu_before
        log.seek(0)
        output = log.read()
    if child.returncode != status:
        raise click.ClickException(f"`{' '.join(command)}` failed:\n{output[-3000:]}")
    return Finished(output, seconds, cpu_seconds, most["VmHWM"], most["RssAnon"])


def ask(module: str, task: str, python: str = sys.executable, **arguments: object) -> Figures:
    """Run one task of a contender in a process of its own. See `answering.py`."""
    text = json.dumps(arguments, default=str)
    finished = run_python(["-m", f"benchmarks.{module}", task, text], python=python)
    (answer,) = re.findall(r"^figures (.*)$", finished.output, re.MULTILINE)
    return dict(json.loads(answer))


def peers_python(environment: Path | None) -> str:
    """The Python that has timm. With no environment given, one is made and kept."""
    if environment is None:
        environment, wanted = _PEERS, ROOT / "benchmarks" / "peers.txt"
        done = environment / wanted.name
        if not done.exists() or done.read_bytes() != wanted.read_bytes():
            click.echo(f"Downloading PyTorch and timm into {environment} (some GB).", err=True)
            run_python(["-m", "venv", str(environment)])
            install = ["-m", "pip", "install", "-r", str(wanted)]
            run_python(install, python=str(environment / "bin" / "python"))
            shutil.copy(wanted, done)
    python = environment.absolute() / "bin" / "python"
    if not python.exists():
        raise click.UsageError(f"--peers: {environment} is no virtual environment.")
    return str(python)


@dataclass(frozen=True)
class Project:
    folder: Path

    def stage(self, name: str, params: dict[str, Any]) -> Finished:
        """The command that dvc.yaml runs."""
        self.write(params)
        return run_python(["-m", f"stages.{name}"], self.folder)

    def write(self, params: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "params.yaml").write_text(dump_yaml(params), encoding="utf-8")

    def train_afresh(self, params: dict[str, Any]) -> Figures:
        """`rate` is the images a second that the stage logs, over the epochs after the first."""
        shutil.rmtree(self.folder / "runs", ignore_errors=True)
        finished = self.stage("train", params)
        rates = re.findall(r"done .*?([\d,.]+) images/s", finished.output)[1:]
        rate = harmonic_mean(float(rate.replace(",", "")) for rate in rates)
        return {"rate": rate, "memory": finished.anonymous_mb}
