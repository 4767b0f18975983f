"""Running contenders in turn, and printing their medians, spreads and ratios."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import median

import click

Figures = dict[str, float]
Measure = Callable[[], Figures]
Contenders = Mapping[str, Measure | Mapping[str, Measure]]  # one way to run, or several settings
Runs = dict[str, list[float]]  # each figure's value in each round


def contest(contenders: Contenders, rounds: int) -> dict[str, Runs]:
    """Each contender runs once a round, so that a slow spell of the machine hits them all.

    The first round tries each of a contender's settings, and keeps that of the highest `rate`.
    """
    chosen, runs = {}, defaultdict[str, Runs](lambda: defaultdict(list))
    for name, entry in contenders.items():
        settings = {name: entry} if callable(entry) else {f"{name} ({k})": entry[k] for k in entry}
        chosen[name] = settings
    for number in range(1, rounds + 1):
        for name, settings in chosen.items():
            tried = {title: measure() for title, measure in settings.items()}
            click.echo(f"  round {number}: {tried}", err=True)
            best = max(tried, key=lambda title: tried[title].get("rate", 0))
            chosen[name] = {best: settings[best]}
            for key, value in tried[best].items():
                runs[best][key].append(value)
    return dict(runs)


def comparison(runs: Mapping[str, Runs], key: str = "rate", unit: str = " images/s") -> list[str]:
    """Each contender's figure, and then the first one's over each of the others'."""
    first, *others = runs
    return [line(name, runs[name][key], unit) for name in runs] + [
        line(f"over {name}", ratios(runs[first][key], runs[name][key]), "x") for name in others
    ]


def ratios(above: list[float], below: list[float]) -> list[float]:
    """Round by round."""
    return [one / other for one, other in zip(above, below, strict=True)]


def line(title: str, values: list[float], unit: str) -> str:
    """A row of the table: the median, then the lowest and the highest."""
    size = abs(median(values))
    digits = 0 if size >= 200 else 1 if size >= 10 else 2
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"| {title} | {middle}{unit}" + (f" ({low} to {high}) |" if len(values) > 1 else " |")
