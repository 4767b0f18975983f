"""The steps of a search, and the journal that lets it resume.

The search sees no clock but the sum of its steps' seconds. Given the journal's results it so makes
the same choices again, in no time, up to the step at which it was stopped.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ...core import paths
from ...core.code import stage_digest
from ...core.console import printable, progress_bar
from ...core.errors import UserError
from ...core.files import (
    file_digest,
    files_under,
    scratch_folder,
    value_digest,
    write_json,
    write_text,
)
from ...core.params import flatten
from ...core.process import compute_threads, kill_tree
from ...data.pack import Pack
from ...models.config import WEIGHTS_FOLDER
from ...models.hub import hub_host, is_cached
from ...version import __version__
from ..experiments.store import open_store
from ..project.params_text import overlay, rewritten
from .space import Candidate, Params
from .workspace import Workspace, copy_release

_CLOSING_SECONDS = 8  # for the plot, the comparison and --apply
Result = dict[str, Any]


class StepFailed(Exception):
    """A step ran out of time, or ended in an error."""


class Runner:
    def __init__(
        self, project: Path, top: Path, params: Params, seconds: float, began: float
    ) -> None:
        self._project, self._top, self._params = project, top, params
        self._workspace = Workspace(project, top, params["data"].get("path", "data/sample"))
        self._folder, self._log = self._workspace.folder, project / "runs/tune/tune.log"
        self._template = Path(shutil.copy(project / "params.yaml", top / ".params"))
        self.budget, self.spent = seconds - _CLOSING_SECONDS, 0.0
        self._log.write_bytes(b"")
        try:
            self._work("Preparing the data", self.budget, do="reproduce", stage="prepare", add=[])
        except StepFailed as error:
            raise UserError(f"The data could not be prepared: {error}") from None
        self.pack = Pack(self._folder / paths.DATA)
        named = [params["model"].get("pretrained"), flatten(params).get("train.distill.teacher")]
        read = [project / name for name in ("plugins", *named) if name]
        own = [file_digest(file) for path in read for file in files_under(path)]
        code = [__version__, stage_digest("train"), stage_digest("evaluate"), compute_threads()]
        self.key = value_digest([self._workspace.head, self.pack.digest, params, own, code])[:12]
        self._file = project / f"runs/tune/{self.key}.json"
        self._journal = json.loads(self._file.read_bytes()) if self._file.is_file() else {}
        self.spent = self._journal.setdefault("opening", time.monotonic() - began)
        self._counted: set[str] = set()
        self._has_bfloat16 = False

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def say(self, text: str) -> None:
        print(printable(f"{int(self.spent // 60):3}:{int(self.spent % 60):02}  {text}"), flush=True)

    def experiment(self, candidate: Candidate, name: str, seconds: float) -> Result:
        """Run the whole pipeline, and save it as an experiment. Gives the scores on val."""

        def work() -> Result:
            self._put(candidate)
            with open_store() as store:
                for folder, experiment in candidate.weights.items():
                    copy_release(store, experiment, self._folder / folder)
            order = {"do": "reproduce", "stage": "all", "add": list(candidate.weights)}
            result = self._work(candidate.title, seconds, name, **order)
            self._workspace.save(name, candidate.title)
            return result

        if not self._workspace.has_experiment(name) and "error" not in self._journal.get(name, {}):
            self._journal.pop(name, None)  # the user has removed it
        return self._step(name, seconds, work)

    def on_splits(
        self, candidate: Candidate, splits: np.ndarray, fold: np.ndarray | None
    ) -> Result:
        """Train on other splits. Any earlier model is that of `fold`, or else the experiment's."""

        def train(one: Candidate, own: np.ndarray) -> Result:
            if one.parent and fold is not None and not model_of(one.parent, fold).is_dir():
                train(one.parent, fold)
            self._put(one)
            for folder, experiment in one.weights.items():
                if one.parent and fold is not None:
                    shutil.copytree(model_of(one.parent, fold), self._folder / folder)
                else:
                    with open_store() as store:
                        copy_release(store, experiment, self._folder / folder)
            np.save(file := self._top / ".splits.npy", own)
            order = {"do": "train", "splits": str(file), "out": str(model_of(one, own))}
            return self._work(one.title, deadline - time.monotonic(), **order)

        def model_of(one: Candidate, own: np.ndarray) -> Path:
            return self._top / ".models" / value_digest([one.values, own.tolist()])[:12]

        deadline = time.monotonic() + self.left
        key = model_of(candidate, splits).name
        return self._step(key, self.left, lambda: train(candidate, splits))

    def latency(self, candidate: Candidate, sizes: list[list[int]], limit: float) -> Result:
        """Of the largest of `sizes` within `limit`; with no sizes, of the candidate's own."""
        model = overlay(self._params, candidate.values)["model"]
        order: Result = {"do": "latency", "sizes": sizes, "limit": limit if sizes else 0}

        def work() -> Result:
            self._put(candidate)
            return self._work(f"Timing {candidate.title}", self.left, **order)

        result = self._step(value_digest([model, order])[:12], self.left, work)
        self._has_bfloat16 = result["bfloat16"]
        return result

    def quickened(self, candidate: Candidate) -> Candidate:
        """Training in bfloat16, on a processor that has it. Evaluate keeps its own precision."""
        fast = self._has_bfloat16 and candidate.values["train"]["fast_paths"]
        return candidate.changed(train={"cpu_dtype": "bfloat16"}) if fast else candidate

    def _step(self, key: str, seconds: float, work: Callable[[], Result]) -> Result:
        """The journal's result, or a new one. One that failed is tried again with more time."""
        result = self._journal.get(key)
        if result is None or ("error" in result and seconds > result["allowed"] + 1):
            began = time.monotonic()
            try:
                result = work()
            except StepFailed as error:
                result = {"error": str(error), "allowed": seconds}
            self._journal[key] = result = result | {"seconds": time.monotonic() - began}
            write_json(self._file, self._journal)
        self.spent += 0 if key in self._counted else result["seconds"]
        self._counted.add(key)
        if "error" in result:
            raise StepFailed(result["error"])
        return dict(result)

    def _put(self, candidate: Candidate) -> None:
        """Give the copy this candidate's params, and no other candidate's weights."""
        params = overlay(self._params, candidate.values)
        write_text(self._folder / "params.yaml", rewritten(self._template, params))
        for pointer in (self._folder / WEIGHTS_FOLDER).glob("tune-*"):
            if not (self._project / WEIGHTS_FOLDER / pointer.name).exists():
                shutil.rmtree(pointer) if pointer.is_dir() else pointer.unlink()
        name, revision = (params["model"].get(key) for key in ("pretrained", "revision"))
        if name and not name.startswith(WEIGHTS_FOLDER) and not is_cached(name, revision):
            self.say(f"Downloading {name} from {hub_host()}")

    def _work(self, title: str, seconds: float, name: str = "tune-sample", **order: Any) -> Result:
        write_json(file := self._top / ".step.json", order)
        env = {"DVC_ROOT": str(self._project), "DVC_EXP_NAME": name, "PYTHONUNBUFFERED": "1"}
        command = [sys.executable, "-m", f"{__package__}.worker", str(file), str(os.getpid())]
        began = time.monotonic()
        with self._log.open("ab") as log:
            worker = subprocess.Popen(
                command, cwd=self._folder, env=os.environ | env, stdout=log, stderr=log
            )
        bar = progress_bar()
        task = bar.add_task("Seconds", total=round(self.budget), note=printable(title))
        try:
            with bar if sys.stdout.isatty() else nullcontext():
                while worker.poll() is None:
                    if (taken := time.monotonic() - began) > seconds:
                        raise StepFailed("the time ran out.")
                    bar.update(task, completed=round(self.spent + taken))
                    time.sleep(0.1)
        finally:
            if worker.poll() is None:
                kill_tree(worker.pid)
                worker.wait()
        if worker.returncode:
            lines = self._log.read_text("utf-8", errors="replace").splitlines()[-20:]
            cause = next((line for line in reversed(lines) if line.startswith("Error: ")), "")
            raise StepFailed(f"{cause.removeprefix('Error: ')} See {self._log}".strip())
        return dict(json.loads(file.read_bytes()))


@contextmanager
def open_runner(project: Path, params: Params, seconds: float, began: float) -> Iterator[Runner]:
    (folder := project / "runs/tune").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise UserError("Another `oarlock tune` is running in this project.") from None
    with lock, scratch_folder(folder) as top:
        yield Runner(project, top, params, seconds, began)
