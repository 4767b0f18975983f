"""A whole search: running it, reporting on it, and taking its winner."""

from pathlib import Path

from ...core.console import printable
from ...core.files import atomic_folder, write_text
from ...core.params import read_params
from ..experiments.comparison import Comparison
from ..experiments.runs import load_run
from ..experiments.store import open_store
from ..experiments.text import Style, scores_table
from ..params_check import checked_params
from ..project.params_text import changed_values, overlay, rewritten
from ..project.repository import require_project, track_with_dvc
from .choice import Trial, plot, table
from .runner import open_runner
from .search import search
from .trials import Trials
from .workspace import copy_release

_PLOT = Path("runs/tune/trials.svg")


def run_tuning(seconds: float, max_ms: float, apply: bool, began: float) -> None:
    """`began` is the monotonic time from which the budget counts."""
    project = require_project()
    checked_params(file := project / "params.yaml")
    params = read_params(file)
    with open_runner(project, params, seconds, began) as runner:
        trials = Trials(runner, params, max_ms)
        winner = search(trials, params)
    plot(project / _PLOT, trials.finished, winner, max_ms)
    print(f"\n{table(trials.finished, winner, max_ms)}\nThe plot is {project / _PLOT}\n")
    if trials.start is None:
        print("The starting point did not finish. Run `dvc repro`, and then")
        print(f"  oarlock compare workspace {winner.name}")
    elif winner.name == trials.start:
        print("No trial is clearly better than the starting point, or as good and quicker.")
    elif len(runner.pack.rows("test")):
        print(_on_test(trials.start, winner.name))
    if apply:
        apply_winner(project, winner)
    elif winner.name != trials.start:
        print("\nThe workspace is as it was. To take the winner, repeat the command with --apply.")


def _on_test(start: str, winner: str) -> str:
    with open_store() as store:
        a, b = (
            load_run(store, one, store.experiments(one)[one], "test") for one in (start, winner)
        )
    scores = scores_table(Comparison([a.predictions], [b.predictions]), Style())
    more = f"For the details: oarlock compare {start} {winner}"
    return f"A is the starting point, and B the winner.\n{scores}\n{more}"


def apply_winner(project: Path, winner: Trial) -> None:
    before = read_params(file := project / "params.yaml")
    after = overlay(before, winner.candidate.values)
    text = rewritten(file, after)  # first, since it may refuse
    with open_store() as store:
        for folder, experiment in winner.candidate.weights.items():
            with atomic_folder(project / folder) as draft:
                copy_release(store, experiment, draft)
            track_with_dvc(project, Path(folder))
            print(f"DVC tracks {folder}, the model of {experiment}.")
    if changes := changed_values(before, after):
        write_text(file, text)
        print("\n".join(["", *map(printable, changes)]))
        print(f"Changed params.yaml. `dvc repro` now gives the model of {winner.name}.")
