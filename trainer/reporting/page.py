"""The HTML page: one file that loads nothing."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..scoring.attributes import attribute_table, averages
from . import charts, confusions, mistakes, overview, settings
from .config import ReportParams
from .results import Results

# A project's own template takes the place of ours.
_TEMPLATES = (Path("plugins/report/templates"), Path(__file__).with_name("templates"))


def render_page(results: Results, scores: list[overview.Score], params: ReportParams) -> str:
    loader = FileSystemLoader(_TEMPLATES)
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["thousands"] = "{:,}".format
    script, style = (loader.get_source(environment, name)[0] for name in ("page.js", "page.css"))
    return environment.get_template("page.html").render(
        title=params.title,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        split=results.split,
        splits=sorted(results.scores, key=lambda split: split != results.split),
        resampled=results.split and overview.resampled(results),
        scores=scores,
        slices=results.split_details.get("slices", {}),
        title_of=overview.title_of,
        facts=overview.facts(results),
        cautions=overview.cautions(results),
        training=charts.training_charts(results),
        calibration=overview.calibration_rows(results),
        data=results.data,
        findings=settings.findings(results.audit),
        params=settings.param_rows(results.params),
        **_in_depth(results, params.mistakes),
    )


def _in_depth(results: Results, pictures: int) -> dict[str, Any]:
    outcome, predictions = results.outcome, results.predictions
    if outcome is None or predictions is None:
        return dict.fromkeys(("classes", "attributes", "curves", "mistakes"))
    scores, thresholds = (
        results.scores[str(results.split)],
        results.details["decisions"]["thresholds"],
    )
    classes = "acc1" in scores and {
        "matrix": confusions.matrix(outcome),
        "pairs": confusions.frequent_pairs(outcome),
        "rows": confusions.class_rows(outcome),
    }
    rows = [
        row | {"threshold": thresholds.get(row["attribute"])} for row in attribute_table(outcome)
    ]
    attributes = "attr_f1" in scores and {
        "rows": rows,
        "binary": bool(outcome.space.binary),
        "averages": averages(outcome),
        "left_out": overview.left_out(results),
    }
    galleries = {
        "Classes": mistakes.class_mistakes(results.pack, predictions, pictures),
        "Attributes": mistakes.attribute_mistakes(results.pack, predictions, pictures),
    }
    return {
        "classes": classes,
        "attributes": attributes,
        "curves": charts.precision_recall_charts(outcome) + charts.calibration_charts(results),
        "mistakes": {title: found for title, found in galleries.items() if found},
    }
