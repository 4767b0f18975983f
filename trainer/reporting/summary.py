"""metrics/summary.md: short enough for a pull-request comment."""

from typing import Any

from ..core.errors import listed
from ..scoring.attributes import attribute_table
from ..scoring.classes import class_table
from . import overview
from .markdown import literal, table
from .results import Results

_WEAKEST = 3


def render_summary(results: Results, scores: list[overview.Score], title: str) -> str:
    facts = overview.facts(results)
    facts["Model"] = literal(facts["Model"])
    blocks = [
        f"### {title if title.replace(' ', '').isalnum() else literal(title)}",
        _table(results, scores),
        "\n".join(f"- {name}: {text}" for name, text in (facts | _findings(results)).items()),
        *(f"> {note}" for note in overview.cautions(results)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(results: Results, scores: list[overview.Score]) -> str:
    if results.split is None:
        return ""
    others = [split for split in results.scores if split != results.split]
    rows = [["Metric", results.split, "95% interval", "majority baseline", *others]]
    for score in scores:
        ends = "{low:.2f} to {high:.2f}".format(**score.interval) if score.interval else ""
        baseline = "" if score.baseline is None else f"{score.baseline:.2f}"
        rest = [score.text(split) for split in others]
        rows.append([literal(score.key), score.text(results.split), ends, baseline, *rest])
    return table(rows, "<" + ">" * (3 + len(others)))


def _findings(results: Results) -> dict[str, str]:
    outcome = results.outcome
    if outcome is None:
        return {}
    errors = [
        f"{row['ece']:.2f} ({row['title'].lower()})" for row in overview.calibration_rows(results)
    ]
    classes = class_table(outcome) if outcome.space.classes else []
    found = {
        "Calibration error": ", ".join(errors),
        "Weakest classes by recall": _weakest(classes, "class", "recall", "support"),
        "Weakest attributes by mA": _weakest(
            attribute_table(outcome), "attribute", "ma", "positives"
        ),
        "Left out of mA": listed(map(literal, overview.left_out(results))),
    }
    for column, scored in results.split_details.get("slices", {}).items():
        found[f"Weakest by {literal(column)}"] = ", ".join(map(_slice, scored["values"][:_WEAKEST]))
    return {name: text for name, text in found.items() if text}


def _slice(row: dict[str, Any]) -> str:
    name, one = next(iter(row["scores"].items()))
    value = literal(row["value"]) if row["value"] else "unknown"
    ends = f"{one['low']:.1f} to {one['high']:.1f}"
    return f"{value} {name} {one['score']:.1f} ({ends}, n = {row['n']:,})"


def _weakest(rows: list[dict[str, Any]], name: str, score: str, support: str) -> str:
    imperfect = [row for row in rows if row[score] is not None and row[score] < 100]
    imperfect.sort(key=lambda row: (row[score], -row[support]))
    return ", ".join(
        f"{literal(row[name])} {row[score]:.1f} (n = {row[support]:,})"
        for row in imperfect[:_WEAKEST]
    )
