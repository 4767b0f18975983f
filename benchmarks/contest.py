"""Running contenders in turn, and printing their medians, spreads and ratios."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

import click

Figures = dict[str, float]
Measure = Callable[[], Figures]


@dataclass(frozen=True)
class Outcome:
    setting: str
    runs: dict[str, list[float]]  # each figure's value in each round


def contest(contenders: Mapping[str, Mapping[str, Measure]], rounds: int) -> dict[str, Outcome]:
    """Each contender runs once a round, so that a slow spell of the machine hits them all.

    The first round tries each of a contender's settings, and keeps that of the highest `rate`.
    """
    outcomes: dict[str, Outcome] = {}
    for number in range(1, rounds + 1):
        for name, settings in contenders.items():
            tried = {}
            for setting in [outcomes[name].setting] if name in outcomes else settings:
                tried[setting] = settings[setting]()
                shown = ", ".join(f"{key} {value:.5g}" for key, value in tried[setting].items())
                click.echo(f"  round {number}: {_title(name, setting)}: {shown}", err=True)
            best = max(tried, key=lambda setting: tried[setting].get("rate", 0))
            outcome = outcomes.setdefault(name, Outcome(best, defaultdict(list)))
            for key, value in tried[best].items():
                outcome.runs[key].append(value)
    return outcomes


def spread(values: list[float], unit: str = "") -> str:
    """The median, then the lowest and the highest."""
    size = abs(median(values))
    digits = 0 if size >= 200 else 1 if size >= 10 else 2
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle}{unit}" + (f" ({low} to {high})" if len(values) > 1 else "")


def figure_lines(outcomes: Mapping[str, Outcome], key: str, unit: str) -> list[str]:
    return [
        line(_title(name, outcome.setting), spread(outcome.runs[key], unit))
        for name, outcome in outcomes.items()
    ]


def ratios(above: list[float], below: list[float], scale: float = 1) -> list[float]:
    """Round by round."""
    return [scale * one / other for one, other in zip(above, below, strict=True)]


def target_line(
    title: str,
    values: list[float],
    unit: str,
    least: float | None = None,
    most: float | None = None,
) -> str:
    if least is not None:
        target, met = f"at least {least:g}{unit}", median(values) >= least
    else:
        assert most is not None
        target, met = f"at most {most:g}{unit}", median(values) <= most
    return line(title, spread(values, unit), f"{target}: {'met' if met else 'MISSED'}")


def line(title: str, figure: str, target: str = "") -> str:
    return f"| {title} | {figure} | {target} |"


def _title(name: str, setting: str) -> str:
    return f"{name} ({setting})" if setting else name
