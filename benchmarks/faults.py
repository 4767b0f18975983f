"""Kill each stage at random moments, run it again, and compare its bytes with an unbroken run's."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path
from typing import Any

import click
import psutil
from filelock import FileLock

from benchmarks.forked_stage import Ending, Fault, import_stages, run_stage
from tests.support.simulated_device.build import environment, why_unavailable
from trainer.commands.doctor.trial import DATA, MODEL, TRAIN, make_pack, make_photos
from trainer.core.yaml12 import dump_yaml

ROOT = Path(__file__).parents[1]
MOMENTS = ("step", "validation", "checkpoint")
SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT")
EPOCHS, UPDATES = 4, 10
STAGES = ("prepare", "train", "evaluate", "report")
TEACHER = "data/weights/teacher"  # the first scenario's release
_DISTILL = {"distill": {"teacher": TEACHER}}
_ON_DEVICE = {"device": "gpu", "amp": {"level": "O1"}}
SCENARIOS: dict[str, dict[str, dict[str, Any]]] = {
    "convnet": {},
    "probe": {
        "model": {"type": "auto", "args": {}, "pretrained": TEACHER, "freeze": True},
        "train": {"augment": {"flip": 0.0}},
    },
    "distill": {"train": _DISTILL},
    "device": {"train": _DISTILL | _ON_DEVICE, "evaluate": _ON_DEVICE},
}
_TWO_PROCESSES_EVERY = 33  # cases; they start from nothing, and cost ten times the others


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


def fault_project(folder: Path, pack: Path, processes: int, **runtime: Any) -> Project:
    train = {"epochs": EPOCHS, "processes": processes, "batch_size": 8 // processes, "threads": 1}
    runtime |= {"log_every": 1, "checkpoint_seconds": 0.03}
    return Project.create(folder, pack, train=train | {"device": "cpu"}, runtime=runtime)


def break_run(project: Project, name: str, moment: str, rng: random.Random, epoch: int = 0) -> str:
    """Start a run and signal it at a random `moment` of that kind. Gives what it printed."""
    process, epoch = project.start(), epoch or rng.randint(1, EPOCHS - 2)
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


def written(project: Path) -> dict[Path, bytes]:
    files = (file for name in ("artifacts", "metrics") for file in (project / name).rglob("*"))
    return {file.relative_to(project): file.read_bytes() for file in files if file.is_file()}


def left_behind(project: Path) -> list[str]:
    """Drafts, with their locks, and temporary files. Raises where a lasting lock is still held."""
    for lock in [*project.glob("runs/*/lock"), *project.glob("runs/devices/*")]:
        with FileLock(lock, timeout=0):
            pass
    return [
        path.name for path in (*project.rglob("*.draft"), *Path(os.environ["TMPDIR"]).iterdir())
    ]


def finish(project: Path, stage: str) -> Ending:
    ending = run_stage(project, stage)
    if ending.status:
        raise RuntimeError(ending.output)
    return ending


@dataclass(frozen=True)
class Unbroken:
    """One stage of a scenario: the project as it finds it, and what it does when left alone."""

    stage: str
    before: Path
    ending: Ending
    outputs: dict[Path, bytes]

    def kill_and_finish(self, project: Path, name: str, rng: random.Random) -> tuple[str, bool]:
        """Gives the moment, and whether the bytes were the same."""
        while True:
            if rng.random() < 0.5:
                fault = Fault(name, change=rng.randint(1, self.ending.changes))
            else:
                fault = Fault(name, seconds=rng.uniform(0.001, self.ending.seconds))
            shutil.copytree(self.before, project)
            stopped = run_stage(project, self.stage, fault)
            if stopped.status or written(project) != self.outputs:
                break
            shutil.rmtree(project)  # the signal came too late to stop it, so this is no case
        if stopped.status == 0:  # DVC would have recorded those outputs
            return f"{fault} and exit status 0", False
        moment = f"change {fault.change}" if fault.change else f"{fault.seconds:.3f} s"
        if "Traceback" in stopped.output:
            click.echo(stopped.output)
        resumed = ", resumed" if "Resuming" in finish(project, self.stage).output else ""
        return moment + resumed, written(project) == self.outputs


def run_unbroken(folder: Path, scenario: str) -> list[Unbroken]:
    project = folder / scenario
    project.mkdir()
    if SCENARIOS[scenario]:
        shutil.copytree(folder / "convnet/artifacts/release", project / TEACHER)
    base = {
        "data": DATA | {"path": str(folder / "few-photos")},
        "model": MODEL,
        "train": TRAIN | {"device": "cpu", "threads": 1},
        "evaluate": {"device": "cpu", "temperature": "tuned", "reject": 0.1, "resamples": 100},
        "report": {"mistakes": 4},
        # So small a cache is written in several segments.
        "runtime": {"checkpoint_seconds": 0.05, "cache_gb": 0.0004},
    }
    params = {name: values | SCENARIOS[scenario].get(name, {}) for name, values in base.items()}
    (project / "params.yaml").write_text(dump_yaml(params))
    stages = []
    for stage in STAGES:
        before = shutil.copytree(project, folder / f"{scenario}-{stage}")
        stages.append(Unbroken(stage, before, finish(project, stage), written(project)))
    return stages


def run_cases(folder: Path, cases: int, scenarios: list[str], rng: random.Random) -> Counter[str]:
    """Gives the number of cases in each stage, and of those that went `wrong`."""
    make_photos(folder / "few-photos")
    stages = [(name, one) for name in scenarios for one in run_unbroken(folder, name)]
    stages += [(name, one) for name, one in stages if one.stage == "train"]  # it has most to lose
    kinds = list(product(SIGNALS, stages))
    single = cycle(rng.sample(kinds, len(kinds)))
    double, pack = cycle(product(MOMENTS, SIGNALS[:2])), fault_pack(folder)
    pair = fault_project(folder / "pair", pack, 2)
    pair.finish()
    counts: Counter[str] = Counter()
    for number in range(1, cases + 1):
        project = folder / "case"
        if number % _TWO_PROCESSES_EVERY:
            name, (scenario, unbroken) = next(single)
            stage, (moment, same) = unbroken.stage, unbroken.kill_and_finish(project, name, rng)
        else:
            scenario, stage, (moment, name) = "2 processes", "train", next(double)
            broken = fault_project(project, pack, 2)
            break_run(broken, name, moment, rng)
            broken.finish()
            same = broken.outputs() == pair.outputs()
        left = left_behind(project)
        counts.update([stage] if same and not left else [stage, "wrong"])
        verdict = f"LEFT {left}" if left else "same bytes" if same else "DIFFERENT"
        click.echo(f"{number:3} {scenario:12}{stage:9}{name:8}{moment:22}{verdict}")
        shutil.rmtree(project)
    return counts


@click.command(help=__doc__)
@click.option("--cases", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(cases: int, seed: int) -> None:
    scenarios = list(SCENARIOS)
    if reason := why_unavailable():
        click.echo(f"No case runs on a device: {reason}.")
        scenarios.remove("device")
    elif "CUSTOM_DEVICE_ROOT" not in os.environ:  # its shims load as Python starts
        os.execve(sys.executable, sys.orig_argv, environment())
    import_stages()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        (folder / "tmp").mkdir()
        os.environ["TMPDIR"] = tempfile.tempdir = str(folder / "tmp")
        counts = run_cases(folder, cases, scenarios, random.Random(seed))
    where = ", ".join(f"{counts[stage]} in {stage}" for stage in STAGES)
    click.echo(
        f"{cases - counts['wrong']} of {cases} kills ({where}) ended in the bytes of an unbroken "
        "run, with no draft or lock left."
    )
    sys.exit(bool(counts["wrong"]))


if __name__ == "__main__":
    main()
