"""Running candidates: on a sample, then in full if they promise and fit, then with more seeds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import optuna
from optuna.trial import TrialState

from .choice import TRAIN, Trial, choose, folds, held_out_units, sample, within
from .runner import Result, Runner, StepFailed
from .space import Candidate, Params

_PIPELINE_SECONDS = 25  # DVC, the stages' start and the report
_MARGIN = 1.1  # on an estimate of time
_EPOCHS = {"finetune": (2, 10), "student": (3, 100)}  # the fewest worth running, and the most
_FINALISTS, _SEEDS = 3, 3


@dataclass(frozen=True)
class Screened:
    asked: optuna.Trial
    candidate: Candidate
    loss: float
    an_image: float  # seconds of a forward pass
    an_epoch: float  # seconds, with those of any folds


class Trials:
    """Each method that takes `keep` leaves that many seconds of the budget."""

    def __init__(self, runner: Runner, params: Params, max_ms: float) -> None:
        self.runner, self.max_ms, pack = runner, max_ms, runner.pack
        self._seed, self._model = params["train"].get("seed", 0), params["model"]
        self._folds = folds(pack)
        chosen_on = self._folds or [pack.index["split"]]
        self._units, self._sample = held_out_units(pack, chosen_on), sample(pack, chosen_on[0])
        self.finished: list[Trial] = []
        self.start: str | None = None  # the name of its experiment, once that has finished
        self._cached: list[Params] = []  # the frozen models whose features are computed
        where = f"{len(self._folds)} folds of train and val, as val is small"
        runner.say(f"Choosing on {len(self._units):,} images: {where if self._folds else 'val'}.")

    @property
    def eligible(self) -> list[Trial]:
        return [trial for trial in self.finished if trial.ms <= self.max_ms]

    def seconds(self, an_image: float, an_epoch: float = 0, epochs: int = 0) -> float:
        """An estimate for a whole trial."""
        fixed = _PIPELINE_SECONDS * (1 + len(self._folds) / 3)
        return _MARGIN * (fixed + an_image * len(self.runner.pack.index) + epochs * an_epoch)

    def is_cached(self, candidate: Candidate) -> bool:
        return self._model | candidate.values.get("model", {}) in self._cached

    def screen(self, asked: optuna.Trial, candidate: Candidate) -> list[Screened]:
        """Train briefly on the sample, for a loss and a pace. Gives none if that fails."""
        is_probe, pack = candidate.kind == "probe", self.runner.pack
        short = candidate.changed(train={"epochs": 12 if is_probe else 2, "batch_size": 32})
        with self.unless_failed(candidate):
            result = self.runner.on_splits(short, self._sample, next(iter(self._folds), None))
            asked.report(loss := float(np.mean(result["losses"])), 0)
            self.runner.say(f"{candidate.title}: loss {loss:.3f} on a sample")
            trained = sum((one == TRAIN).sum() for one in (pack.index["split"], *self._folds))
            an_epoch = result["epoch_seconds"] * trained / (self._sample == TRAIN).sum()
            an_epoch += 1 + 2 * result["an_image"] * (len(self._units) + 1)  # raw and ema on val
            return [Screened(asked, candidate, loss, result["an_image"], an_epoch)]
        asked.study.tell(asked, state=TrialState.FAIL)
        return []

    def promote(self, bracket: Sequence[Screened], keep: float) -> None:
        """Finish the best that fit, until the pruner finds the rest worse than those."""
        for one in sorted(bracket, key=lambda one: one.loss):
            candidate = self._fitted(one, self.runner.left - keep)
            # Two epochs on a sample can tell backbones apart, but not learning rates.
            is_worse = one.asked.should_prune() and (len(bracket) > 1 or not one.candidate.parent)
            trial = None
            if candidate and not is_worse:
                trial = self.finish(candidate, self.runner.left)
            else:
                why = "pruned" if is_worse else "pruned, as it would take too long"
                self.runner.say(f"{one.candidate.title}: {why}")
            state = TrialState.COMPLETE if trial else TrialState.PRUNED
            one.asked.study.tell(one.asked, trial.scores["loss"] if trial else None, state)

    def _fitted(self, one: Screened, seconds: float) -> Candidate | None:
        """With the most epochs that fit."""
        if one.candidate.kind == "probe":
            an_image = 0 if self.is_cached(one.candidate) else one.an_image
            return one.candidate if self.seconds(an_image) <= seconds else None
        least, most = _EPOCHS[one.candidate.kind]
        for epochs in range(most, least - 1, -1):
            if self.seconds(one.an_image, one.an_epoch, epochs) <= seconds:
                title = f"{one.candidate.title}, {epochs} epochs"
                return replace(one.candidate.changed(train={"epochs": epochs}), title=title)
        return None

    def finish(self, candidate: Candidate, seconds: float) -> Trial | None:
        runner, name = self.runner, candidate.name(self.runner.key)
        model = self._model | candidate.values.get("model", {})
        with self.unless_failed(candidate):
            runner.say(f"{candidate.title}: running as {name}")
            before = runner.spent
            result = self._run(candidate, name, seconds)
            taken = runner.spent - before
            if model.get("freeze") is True:  # another seed finds its features in the cache
                self._cached.append(model)
                taken = min(taken, self.seconds(0))
            ms = candidate.ms or runner.latency(candidate, [], self.max_ms)["ms"]
            self.finished.append(trial := Trial(name, candidate, ms, taken, [result]))
            scores = ", ".join(f"{key} {value:.4g}" for key, value in trial.scores.items())
            runner.say(f"{name}: {scores}, {ms:g} ms")
            return trial
        return None

    def _run(self, candidate: Candidate, name: str, seconds: float) -> Result:
        result = self.runner.experiment(candidate, name, seconds)
        if candidate.kind == "start":
            self.start = self.start or name
        if not self._folds:
            return result
        parts = [self.runner.on_splits(candidate, fold, fold) for fold in self._folds]
        keys = [key for key in parts[0] if key != "losses" and all(key in one for one in parts)]
        means = {key: float(np.mean([one[key] for one in parts])) for key in keys}
        return means | {"losses": [loss for one in parts for loss in one["losses"]]}

    def winner(self) -> Trial:
        """Where the lead is in doubt, the finalists first get more seeds, as time allows."""
        finalists = within(self.eligible, self._units, 2)[:_FINALISTS]
        for extra in range(1, _SEEDS if len(finalists) > 1 else 0):
            for trial in sorted(finalists, key=lambda trial: trial.seconds):
                if _MARGIN * trial.seconds < self.runner.left:
                    seeded = trial.candidate.changed(train={"seed": self._seed + extra})
                    name = f"{trial.name}-seed{self._seed + extra}"
                    self.runner.say(f"{trial.candidate.title}: running as {name}")
                    with self.unless_failed(seeded):
                        trial.seeds.append(self._run(seeded, name, self.runner.left))
        return choose(self.eligible, self._units)

    @contextmanager
    def unless_failed(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except StepFailed as error:
            self.runner.say(f"{candidate.title}: stopped; {error}")
