"""The report stage."""

from pathlib import Path
from typing import Any

from ..core.files import atomic_folder, write_text
from .config import ReportParams
from .overview import score_rows
from .page import render_page
from .results import read_results
from .summary import render_summary


def write_report(params: ReportParams, sections: dict[str, Any]) -> None:
    """`sections` holds the `data` and `evaluate` params."""
    results = read_results(sections, params.split)
    scores = score_rows(results)
    with atomic_folder(Path("artifacts/report")) as draft:
        write_text(draft / "index.html", render_page(results, scores, params))
    write_text(Path("metrics/summary.md"), render_summary(results, scores, params.title))
    print("Wrote artifacts/report/index.html and metrics/summary.md.")
