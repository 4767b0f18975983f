"""report: the other stages' outputs to artifacts/report/index.html and metrics/summary.md."""

from ..reporting.job import write_report
from .check import Params


def run(params: Params) -> None:
    sections = {"data": params.data, "evaluate": params.evaluate}
    write_report(
        params.report, {name: one.model_dump(mode="json") for name, one in sections.items()}
    )
