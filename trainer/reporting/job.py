"""The report stage."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment

from trainer.core.files import atomic_folder, write_text
from trainer.reporting.config import ReportParams

_PAGE = """<!doctype html><meta charset="utf-8"><title>Oarlock report</title>
<table><tr><th>Metric{% for split in scores %}<th>{{ split }}{% endfor %}
{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell }}{% endfor %}{% endfor %}</table>
"""


def write_report(params: ReportParams, sections: dict[str, Any]) -> None:
    scores = json.loads(Path("metrics/eval.json").read_bytes())
    keys = dict.fromkeys(key for split in scores.values() for key in split)
    rows = [[key, *(str(split.get(key, "")) for split in scores.values())] for key in keys]
    page = Environment(autoescape=True).from_string(_PAGE).render(scores=scores, rows=rows)
    with atomic_folder(Path("artifacts/report")) as draft:
        write_text(draft / "index.html", page)
    table = [["Metric", *scores], ["---"] * (1 + len(scores)), *rows]
    write_text(Path("metrics/summary.md"), "".join(f"| {' | '.join(row)} |\n" for row in table))
