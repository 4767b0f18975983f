"""The report stage."""

from typing import Any

from ..core import paths
from ..core.files import atomic_folder, write_text
from .config import ReportParams
from .page import render_page
from .results import read_results
from .summary import render_summary, score_rows


def write_report(params: ReportParams, sections: dict[str, Any]) -> None:
    """`sections` holds the `data` and `evaluate` params."""
    results = read_results(sections, params.split)
    scores = score_rows(results)
    with atomic_folder(paths.REPORT) as draft:
        write_text(draft / "index.html", render_page(results, scores, params))
    write_text(paths.SUMMARY, render_summary(results, scores, params.title))
    print(f"Wrote {paths.REPORT.as_posix()}/index.html and {paths.SUMMARY.as_posix()}.")
