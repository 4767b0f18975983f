"""Kill training at random moments, resume it, and compare its bytes with an unbroken run's."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import click
import psutil

from trainer.core.yaml12 import dump_yaml
from trainer.doctor.trial import DATA, MODEL, TRAIN, make_pack

ROOT = Path(__file__).parents[1]
MOMENTS = ("step", "validation", "checkpoint")
SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT")
EPOCHS, UPDATES = 4, 20


@dataclass(frozen=True)
class Project:
    """A folder in which the real train stage runs, on a ready pack."""

    folder: Path

    @staticmethod
    def create(folder: Path, pack: Path, **sections: dict[str, Any]) -> "Project":
        (folder / "artifacts").mkdir(parents=True)
        (folder / "artifacts" / "data").symlink_to(pack)
        base = {"data": DATA | {"path": "photos"}, "model": MODEL, "train": TRAIN, "runtime": {}}
        params = {name: values | sections.get(name, {}) for name, values in base.items()}
        (folder / "params.yaml").write_text(dump_yaml(params))
        return Project(folder)

    def start(self, *before: str, **variables: str) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [*before, sys.executable, "-m", "stages.train"],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `&` ignores it
        )

    def finish(self) -> str:
        """Run to the end, and give what was printed."""
        process = self.start()
        output = process.communicate(timeout=300)[0]
        if process.returncode:
            raise RuntimeError(output)
        return output

    def log(self) -> str:
        return "".join(path.read_text() for path in self.folder.glob("runs/*/train.log"))

    def outputs(self) -> dict[str, bytes]:
        files = [*self.folder.glob("artifacts/model/*"), *self.folder.glob("metrics/**/*.*")]
        return {file.name: file.read_bytes() for file in files}

    def survivors(self) -> list[psutil.Process]:
        """The processes that still work in this folder."""
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.folder)]


def wait_for(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.001)


def fault_pack(folder: Path) -> Path:
    return make_pack(folder, train=16 * UPDATES, val=400, test=3)


def fault_project(folder: Path, pack: Path, processes: int) -> Project:
    train = {"epochs": EPOCHS, "processes": processes, "batch_size": 8 // processes, "threads": 1}
    runtime = {"log_every": 1, "checkpoint_seconds": 0.03}
    return Project.create(folder, pack, train=train, runtime=runtime)


def break_run(project: Project, name: str, moment: str, rng: random.Random) -> str:
    """Start a run and signal it at a random `moment` of that kind. Gives what it printed."""
    process, epoch = project.start(), rng.randint(1, EPOCHS - 1)
    update = UPDATES if moment == "validation" else rng.randint(1, UPDATES - 5)
    line = f"epoch {epoch}/{EPOCHS} {update}/{UPDATES} "
    wait_for(lambda: line in project.log() or process.poll() is not None)
    if moment == "checkpoint":
        drafts = "runs/*/checkpoints/.*.draft"
        wait_for(lambda: any(project.folder.glob(drafts)) or process.poll() is not None)
    else:
        time.sleep(rng.uniform(0, 0.02))
    os.killpg(process.pid, getattr(signal, name))
    output = process.communicate(timeout=60)[0]
    wait_for(lambda: not project.survivors(), 10)
    if process.returncode == 0 or project.outputs() or "Traceback" in output:
        raise RuntimeError(f"The run did not stop as it should:\n{output}")
    return output


@click.command(help=__doc__)
@click.option("--cases", default=30, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(cases: int, seed: int) -> None:
    rng, wrong = random.Random(seed), 0
    kinds = list(product(SIGNALS, MOMENTS, (1, 2)))
    rng.shuffle(kinds)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        pack = fault_pack(folder)
        unbroken = {n: fault_project(folder / f"unbroken{n}", pack, n) for n in (1, 2)}
        for project in unbroken.values():
            project.finish()
        for number, (name, moment, processes) in enumerate(islice(cycle(kinds), cases)):
            project = fault_project(folder / str(number), pack, processes)
            break_run(project, name, moment, rng)
            resumed = [line for line in project.finish().splitlines() if "Resuming" in line]
            same = project.outputs() == unbroken[processes].outputs()
            wrong += not same
            place = resumed[0].split(": ")[-1] if resumed else "there was no checkpoint yet."
            verdict = "same bytes" if same else "DIFFERENT"
            click.echo(f"{name:8}{moment:11}processes {processes}  {verdict}  {place}")
    click.echo(f"{cases - wrong} of {cases} resumed runs gave the bytes of an unbroken one.")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
