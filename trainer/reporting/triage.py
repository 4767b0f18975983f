"""Accept, review or reject: what the thresholds reach, and precision against coverage."""

from typing import Any

from .drawing import COLOURS, FAINT, GREY, Chart, Line, percent_chart
from .results import Results

_CURVES = 40


def triage_section(results: Results) -> dict[str, Any] | None:
    decisions = results.details["decisions"]
    accept, reject = decisions.get("accept"), decisions.get("reject")
    if not (accept or reject):
        return None
    rows = results.split_details.get("accept", [])
    return {
        "accept": accept,
        "reject": reject,
        "rejected": results.scores[str(results.split)].get("reject.share"),
        "rows": rows,
        "notes": results.details["triage_notes"],
        "chart": _chart(rows[:_CURVES], 100 * accept["precision"]) if rows else None,
    }


def _chart(rows: list[dict[str, Any]], target: float) -> Chart:
    """A curve for each column, with a dot where its threshold cuts it."""
    lines, lowest = [], target
    for number, row in enumerate(rows):
        named = number < len(COLOURS)
        colour, curve = COLOURS[number] if named else FAINT, row["curve"]
        name = (row["attribute"] or "Class") if named else None
        lines.append(Line(name, curve["coverage"], curve["precision"], colour))
        lowest = min([lowest, *curve["precision"][len(curve["precision"]) // 10 :]])
        if "precision" in row:
            lines.append(Line(None, [row["coverage"]], [row["precision"]], colour, marked=True))
    lines.append(Line("target", [0, 100], [target, target], GREY, dashed=True))
    return percent_chart("Precision against coverage", lines, "coverage, %", "precision, %", lowest)
