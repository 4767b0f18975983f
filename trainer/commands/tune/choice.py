"""How `tune` judges its trials: on which images, by what measure, and who wins a tie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError
from ...core.files import atomic_file
from ...core.labels import SPLITS, UNKNOWN
from ...data.pack import Pack
from ...evaluation.calibration import fit_temperature
from ...inference.decisions import terms
from ...metrics.bootstrap import clusters_of
from ...metrics.eval_prediction import apply_thresholds, plain_loss, to_probabilities
from ...metrics.scores import GATED, headline
from .space import Candidate

TRAIN, VAL, TEST = range(len(SPLITS))
LEFT_OUT = -1
_LEAST_IMAGES, _LEAST_GROUPS = 200, 20  # with labels, for val to be chosen on
_FOLDS, _ENOUGH_HELD_OUT = 4, 1000
_SAMPLE = {TRAIN: 384, VAL: 240}
_SAME_COST = 1.15  # a ratio of latencies that a busy machine may give by itself


@dataclass
class Trial:
    name: str
    candidate: Candidate
    ms: float
    seconds: float  # that one more seed would take
    seeds: list[dict[str, Any]] = field(default_factory=list)  # what `judge` gave for each

    @property
    def losses(self) -> np.ndarray:
        return np.mean([seed["losses"] for seed in self.seeds], axis=0)

    @property
    def scores(self) -> dict[str, float]:
        keys = [key for key in GATED if all(key in seed for seed in self.seeds)]
        means = {key: float(np.mean([seed[key] for seed in self.seeds])) for key in keys}
        return {"loss": float(self.losses.mean()), **means}


def labelled(pack: Pack) -> np.ndarray:
    return np.asarray((pack.labels != UNKNOWN).any(axis=1))


def judge(pack: Pack, logits: np.ndarray) -> dict[str, Any]:
    """From val's logits: each labelled image's loss after calibration, and the main scores.

    The loss tells two models apart on far fewer images than an accuracy can.
    """
    space, known = pack.space, labelled(pack)[pack.rows("val")]
    labels, logits = pack.labels[pack.rows("val")][known], logits[known]
    if not len(labels):
        return {}
    for spans in terms(space).values():
        outputs = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        logits[:, outputs] /= fit_temperature(space, spans, labels, logits) or 1
    scores = headline(apply_thresholds(space, labels, to_probabilities(space, logits)))
    losses = [
        plain_loss(space, *pair) for pair in zip(labels[:, None], logits[:, None], strict=True)
    ]
    return scores | {"losses": [round(loss, 5) for loss in losses]}


def folds(pack: Pack) -> list[np.ndarray]:
    """Each image's split in each fold over train and val. None are needed if val is large enough.

    A group stays whole, and test is left out.
    """
    splits, units, known = pack.index["split"], clusters_of(pack.index["group"]), labelled(pack)
    val = units[known & (splits == VAL)]
    if len(val) >= _LEAST_IMAGES and len(set(val)) >= _LEAST_GROUPS:
        return []
    usable = np.random.default_rng(0).permutation(np.unique(units[known & (splits != TEST)]))
    if len(usable) < 2 * _FOLDS:
        raise UserError(
            f"Train and val have only {len(usable)} labelled images or groups, and `tune` needs "
            f"{2 * _FOLDS} to choose on."
        )
    held = [np.isin(units, usable[number::_FOLDS]) & known for number in range(_FOLDS)]
    enough = 1 + np.searchsorted(np.cumsum([one.sum() for one in held]), _ENOUGH_HELD_OUT)
    # Unlabelled group mates of held-out images would reach a student through its teacher.
    mates = [np.isin(units, units[one]) for one in held[:enough]]
    return [np.where(splits == TEST, LEFT_OUT, np.where(one, VAL, TRAIN)) for one in mates]


def sample(pack: Pack, splits: np.ndarray) -> np.ndarray:
    """These splits, cut down to a few hundred labelled images; more where classes are many."""
    result, rng = np.full(len(splits), LEFT_OUT), np.random.default_rng(0)
    for split, count in _SAMPLE.items():
        rows = rng.permutation(np.flatnonzero((splits == split) & labelled(pack)))
        result[rows[: max(count, 5 * len(pack.space.classes))]] = split
    return result


def held_out_units(pack: Pack, each_splits: Sequence[np.ndarray]) -> np.ndarray:
    """The group of each image that has a loss, in the order of the losses."""
    units = clusters_of(pack.index["group"])
    return np.concatenate([units[(splits == VAL) & labelled(pack)] for splits in each_splits])


def within(trials: Sequence[Trial], units: np.ndarray, errors: float) -> list[Trial]:
    """Those within so many standard errors of the least loss, best first.

    The error is that of the paired difference, over groups, with what seeds add to it.
    """

    def between_seeds(trial: Trial) -> float:
        means = [np.mean(seed["losses"]) for seed in trial.seeds]
        return float(np.var(means, ddof=1)) / len(means) if len(means) > 1 else 0

    def is_close(trial: Trial) -> bool:
        gaps = trial.losses - ranked[0].losses
        variance = np.square(np.bincount(units, gaps - gaps.mean()) / len(gaps)).sum()
        variance += between_seeds(trial) + between_seeds(ranked[0])
        return bool(gaps.mean() <= errors * math.sqrt(variance))

    ranked = sorted(trials, key=lambda trial: trial.losses.mean())
    return list(filter(is_close, ranked))


def choose(trials: Sequence[Trial], units: np.ndarray) -> Trial:
    """The quickest within one standard error of the best (Breiman et al. 1984).

    Of those that are as quick, the starting point wins, and else the best.
    """
    tied = within(trials, units, 1)
    cheap = [one for one in tied if one.ms <= _SAME_COST * min(trial.ms for trial in tied)]
    return next((one for one in cheap if one.candidate.kind == "start"), cheap[0])


def table(trials: Sequence[Trial], winner: Trial, max_ms: float) -> str:
    keys = list(winner.scores)
    lines = [f"{'Held out':21}{''.join(f'{key:>8}' for key in keys)}{'ms':>8}  seeds"]
    for one in sorted(trials, key=lambda trial: trial.scores["loss"]):
        cells = (f"{one.scores.get(key, math.nan):8.{3 if key == 'loss' else 1}f}" for key in keys)
        mark = " (winner)" if one is winner else " (too slow)" if one.ms > max_ms else ""
        about = f"{one.ms:8.1f}{len(one.seeds):7}  {one.candidate.title}{mark}"
        lines.append(f"{one.name:21}{''.join(cells)}{about}")
    return "\n".join(lines)


def plot(file: Path, trials: Sequence[Trial], winner: Trial, max_ms: float) -> None:
    """A panel for each score, against latency."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter

    figure = Figure((max(7, 4 * len(winner.scores)), 4.2), layout="constrained")
    panels = figure.subplots(1, len(winner.scores), squeeze=False)[0]
    for axes, key in zip(panels, winner.scores, strict=True):
        for one in trials:
            style: Any = {"marker": "*", "s": 220} if one is winner else {}
            label = one.name + (" (winner)" if one is winner else "")
            axes.scatter(one.ms, one.scores.get(key, math.nan), label=label, **style)
        if math.isfinite(max_ms):
            axes.axvline(max_ms, color="grey", linestyle="--", label="--max-ms")
        axes.set(xscale="log", xlabel="milliseconds for one image", ylabel=f"held-out {key}")
        axes.xaxis.set_major_formatter(LogFormatter(minor_thresholds=(3, 1)))
        axes.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(3, 1)))
        axes.grid(alpha=0.2, which="both")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    with atomic_file(file) as draft:
        figure.savefig(draft, format="svg", metadata={"Date": None})
