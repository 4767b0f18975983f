"""The HTML page: one file that loads nothing."""

import base64
import hashlib
from typing import Any

from markupsafe import Markup

from ..scoring.answers import HEAT_MAPS
from ..scoring.attributes import attribute_table, averages
from . import charts, confusions, mistakes, overview, settings
from .config import ReportParams
from .results import Results
from .templating import environment, source_of
from .triage import triage_section


def render_page(results: Results, scores: list[overview.Score], params: ReportParams) -> str:
    script, style = source_of("page.js"), source_of("page.css")
    page = environment().get_template("page.html")
    return page.render(
        title=params.title,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        split=results.split,
        splits=sorted(results.scores, key=lambda split: split != results.split),
        resampled=overview.resampled(results) if results.split else None,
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
        return dict.fromkeys(("classes", "attributes", "curves", "mistakes", "triage"))
    scores = results.scores[str(results.split)]
    classes = attributes = None
    if "acc1" in scores:
        classes = {
            "matrix": confusions.matrix(outcome),
            "pairs": confusions.frequent_pairs(outcome),
            "rows": confusions.class_rows(outcome),
        }
    if "attr_f1" in scores:
        thresholds, rows = results.details["decisions"]["thresholds"], attribute_table(outcome)
        attributes = {
            "rows": [row | {"threshold": thresholds.get(row["attribute"])} for row in rows],
            "binary": bool(outcome.space.binary),
            "averages": averages(outcome),
            "left_out": overview.left_out(results),
        }
    return {
        "classes": classes,
        "attributes": attributes,
        "curves": charts.precision_recall_charts(outcome, results.file)
        + charts.calibration_charts(results),
        "mistakes": mistakes.galleries(results, pictures),
        "heat_maps": HEAT_MAPS,
        "heat_note": results.details.get("heat_note"),
        "triage": triage_section(results),
    }
