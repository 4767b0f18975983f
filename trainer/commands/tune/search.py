"""What `tune` tries, and in what order: probes, then fine-tuning, then students."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import TrialState

from ...core.errors import UserError
from ...models.hub import is_available
from ..init.plan import PATCH
from .choice import Trial
from .space import RUNGS, STUDENTS, Candidate, Params, Space
from .trials import Screened, Trials

_FIRST_SIDE = 98
_BRACKET = 3  # of the dearest probes that fit, so many are screened
_MOST_IDLE = 30  # suggestions in a row that repeat another, or cannot fit
_FOR_SEEDS = 0.12  # of the budget
_GAIN = 0.1  # a student's loss is taken to fall as this power of its epochs
Suggest = Callable[[optuna.Trial], Candidate | None]


class _Study:
    """One kind of candidate. `suggest` gives None for one that is known not to fit."""

    def __init__(self, trials: Trials, suggest: Suggest) -> None:
        self._trials, self._suggest = trials, suggest
        self._seen: list[Params] = []
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=4),
            pruner=optuna.pruners.PercentilePruner(0, n_startup_trials=1),
        )

    def screen(self, **fixed: object) -> list[Screened]:
        """The candidate with these values, or else the sampler's next, unless it was tried."""
        if fixed:
            self._study.enqueue_trial(fixed)
        candidate = self._suggest(asked := self._study.ask())
        if candidate is None or candidate.values in self._seen:
            self._study.tell(asked, state=TrialState.PRUNED)
            return []
        self._seen.append(candidate.values)
        return self._trials.screen(asked, candidate)

    def explore(self, keep: float, needed: float) -> None:
        """Follow the sampler for as long as a trial of `needed` seconds fits."""
        idle = 0
        while idle < _MOST_IDLE and self._trials.runner.left - keep > needed:
            self._trials.promote(bracket := self.screen(), keep)
            idle = 0 if bracket else idle + 1


def search(trials: Trials, params: Params) -> Trial:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    runner = trials.runner
    space, for_seeds = Space(params, len(runner.pack.rows("train"))), _FOR_SEEDS * runner.budget
    trials.finish(Candidate("start", "params.yaml as it is", {}), runner.left / 2)
    # A student gains little from a slightly better teacher, and much from a longer run.
    hurried = trials.finished and not trials.eligible
    probes = _Probes(trials, space, keep=0.8 * runner.left if hurried else for_seeds)
    if not hurried or probes.could_beat(trials.finished[0]):
        probes.begin()
    if trials.finished:
        _finetune(trials, space, 0.7 * runner.left if _needs_student(trials) else for_seeds)
    if trials.finished and _needs_student(trials):
        _distil(trials, space, 0.03 * runner.budget)
    else:
        probes.explore(for_seeds)
    if not trials.finished:
        raise UserError(
            "No trial finished.", hint="Give it more --minutes: it carries on from here."
        )
    if not trials.eligible:
        quickest = min(trial.ms for trial in trials.finished)
        raise UserError(
            f"No model met --max-ms {trials.max_ms:g}. The quickest takes {quickest:g} ms.",
            hint="Raise --max-ms or --minutes: it carries on from here.",
        )
    return trials.winner()


def _best(finished: list[Trial]) -> Trial:
    return min(finished, key=lambda trial: trial.scores["loss"])


def _needs_student(trials: Trials) -> bool:
    return _best(trials.finished).ms > trials.max_ms


class _Probes:
    """Heads on frozen features. A small probe tells which features suit, and the machine's pace."""

    def __init__(self, trials: Trials, space: Space, keep: float) -> None:
        self._trials, self._space, self._keep, self._a_gflop = trials, space, keep, 0.0
        self._least_gflop = 0.0  # below it, a probe could not even tie with the best
        self._rungs = [name for name, (one, _) in RUNGS.items() if is_available(one.pretrained)]
        self._study = _Study(trials, self._suggest)

    def could_beat(self, start: Trial) -> bool:
        """To beat another probe clearly takes one of about twice its cost."""
        seconds = self._trials.seconds(2 * start.ms / 1000)
        is_probe = self._space.is_hub_probe(start.candidate)
        return not is_probe or seconds < self._trials.runner.left - self._keep

    def begin(self) -> None:
        trials, study, keep = self._trials, self._study, self._keep
        is_short = trials.finished and trials.runner.left - keep < 8 * trials.seconds(0)
        if is_short or not self._rungs:
            return
        first = min(self._rungs, key=lambda rung: abs(RUNGS[rung][1] - _FIRST_SIDE))
        plain = {"crop": None, "decay": None}
        bracket = [
            s for f in ("auto", "bands") for s in study.screen(rung=first, features=f, **plain)
        ]
        if bracket:
            best = min(bracket, key=lambda one: one.loss)
            self._a_gflop = best.an_image / self._gflop(first)
            for rung in [rung for rung in reversed(self._rungs) if self._fits(rung)][:_BRACKET]:
                bracket += study.screen(rung=rung, features=best.asked.params["features"], **plain)
            best = min(bracket, key=lambda one: one.loss)
            self._least_gflop = self._gflop(best.asked.params["rung"]) / 3
            trials.promote(bracket, keep)

    def explore(self, keep: float) -> None:
        self._keep = keep
        if self._a_gflop:
            self._study.explore(keep, 2 * self._trials.seconds(0))

    def _gflop(self, rung: str) -> float:
        backbone, side = RUNGS[rung]
        return backbone.gflop(self._space.size(side, PATCH))

    def _fits(self, rung: str) -> bool:
        seconds = self._trials.seconds(self._gflop(rung) * self._a_gflop)
        return seconds < self._trials.runner.left - self._keep

    def _suggest(self, asked: optuna.Trial) -> Candidate | None:
        rung = asked.suggest_categorical("rung", self._rungs)
        features = asked.suggest_categorical("features", ["auto", "bands"])
        crop: Any = asked.suggest_categorical("crop", [None, 0.875])
        decay: Any = asked.suggest_categorical("decay", [None, 0.006, 0.15])
        if self._gflop(rung) < self._least_gflop:
            return None
        candidate = self._space.probe(rung, features, crop, decay)
        return candidate if self._fits(rung) or self._trials.is_cached(candidate) else None


def _finetune(trials: Trials, space: Space, keep: float) -> None:
    best = _best(trials.finished)
    # Each of two epochs costs about two passes over the images, and evaluate costs one.
    needed = trials.seconds(5 * best.ms / 1000)
    if not space.can_finetune(best.candidate) or trials.runner.left - keep < needed:
        return

    def suggest(asked: optuna.Trial) -> Candidate:
        lr = asked.suggest_categorical("lr", [2e-5, 5e-5, 1e-4])
        frozen = asked.suggest_categorical("frozen", [0, 4, 8])
        candidate = space.finetune(best.candidate, best.name, lr, frozen)
        return replace(trials.runner.quickened(candidate), ms=best.ms)

    study = _Study(trials, suggest)
    trials.promote(study.screen(lr=5e-5, frozen=8), keep)
    study.explore(keep, needed)


def _distil(trials: Trials, space: Space, keep: float) -> None:
    """Each small backbone gets the largest input that the latency limit allows."""
    teacher, sizes, found = _best(trials.finished), space.student_sizes(), {}
    for name in filter(is_available, STUDENTS):
        candidate = space.student(teacher.candidate, teacher.name, name, sizes[0])
        with trials.unless_failed(candidate):
            timed = trials.runner.latency(candidate, sizes, trials.max_ms)
            trials.runner.say("{} takes {ms:g} ms at {size[0]} x {size[1]}".format(name, **timed))
            if timed["ms"] <= trials.max_ms:
                found[name] = timed

    def suggest(asked: optuna.Trial) -> Candidate:
        name = asked.suggest_categorical("backbone", list(found))
        speed = asked.suggest_categorical("speed", [0.5, 1, 2])
        candidate = space.student(teacher.candidate, teacher.name, name, found[name]["size"], speed)
        return replace(trials.runner.quickened(candidate), ms=found[name]["ms"])

    study = _Study(trials, suggest)
    if bracket := [one for name in found for one in study.screen(backbone=name, speed=1)]:
        # The sample gives each as many epochs, but the full run gives the quicker ones more.
        trials.promote([replace(s, loss=s.loss * s.an_epoch**_GAIN) for s in bracket], keep)
        study.explore(keep, trials.finished[-1].seconds)
