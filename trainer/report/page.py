"""The report's page: one file that loads nothing.

The names that the templates are given are public, since a project may have templates of its own.
"""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from ..core import paths
from ..core.errors import UserError
from ..core.files import atomic_folder, write_text
from ..core.labels import UNKNOWN, LabelSpace
from ..core.params import flatten
from ..metrics.answers import CAMS_PER_GALLERY, columns_of
from ..metrics.eval_prediction import EvalPrediction
from ..metrics.scores import attribute_table, averages, class_table, confusion
from . import charts, summary
from .config import ReportParams
from .mistakes import cell_photos, galleries
from .rendering import render
from .results import Results, without_folders

_WHOLE_UP_TO, _SHOWN_BEYOND = 32, 24  # classes in the confusion matrix
_PAIRS = 12
_MATRICES = 12  # of many-valued attributes
_CELL_PHOTOS = 15  # for each of report.mistakes
_SURE = 0.9  # a mistake this confident is often a wrong label
_SEVERITIES = {"bad": 0, "warning": 1, "dropped": 2, "note": 3}
_EXAMPLES = 25
_LONGEST_CELL = 400


def write_report(params: ReportParams, sections: dict[str, Any]) -> None:
    """`sections` holds the `data` and `evaluate` params."""
    try:
        results = Results(sections, params.split)
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing.", hint="Run `dvc repro`.") from None
    scores = summary.score_rows(results)
    page = render(
        "page",
        title=params.title,
        split=results.split or None,
        splits=sorted(results.scores, key=lambda split: split != results.split),
        scores=scores,
        slices=results.split_details.get("slices", {}),
        title_of=summary.title_of,
        facts=summary.facts(results),
        columns=results.columns,
        pooled=summary.score_rows(results, pooled=True),
        cautions=summary.cautions(results),
        training=charts.training_charts(results),
        calibration=summary.calibration_rows(results),
        data=results.data,
        findings=_audit_findings(results.audit),
        params=_param_rows(results.params),
        **_in_depth(results, params.mistakes),
    )
    with atomic_folder(paths.REPORT) as draft:
        write_text(draft / "index.html", page)
    write_text(paths.SUMMARY, summary.render_summary(results, scores, params.title))
    print(f"Wrote {paths.REPORT.as_posix()}/index.html and {paths.SUMMARY.as_posix()}.")


def _in_depth(results: Results, pictures: int) -> dict[str, Any]:
    if (outcome := results.outcome) is None:
        blank = ("resampled", "classes", "attributes", "curves", "mistakes", "triage")
        return dict.fromkeys((*blank, "labels", "cell_photos"))
    scores, units = results.split_scores, results.split_details["units"]
    curves = charts.precision_recall_charts(outcome, results.file)
    return {
        "resampled": summary.counted(units, "image" if units == scores["n"] else "group"),
        "classes": _class_section(outcome) if "acc1" in scores else None,
        "attributes": _attribute_section(results, outcome) if "attr_f1" in scores else None,
        "curves": curves + charts.calibration_charts(results),
        "mistakes": galleries(results, pictures),
        "labels": _label_facts(results),
        "cell_photos": cell_photos(results, _CELL_PHOTOS * pictures) if pictures else [],
        "heat_maps": CAMS_PER_GALLERY,
        "heat_note": results.details.get("heat_note"),
        "triage": _decision_section(results),
    }


def _label_facts(results: Results) -> dict[str, Any]:
    """What the opening sentences need. The class decides them where there is one."""
    part, pack = results.predictions, results.pack
    assert part
    answers = part.answers
    known = part.labels != UNKNOWN
    wrong = known & (part.labels != answers.values)
    sure = wrong & (answers.confidences >= _SURE)
    kinds = {"Classes": slice(0, 1), "Attributes": slice(1, None)}
    train = Counter(pack.labels[pack.rows("train"), 0].tolist())
    return {
        "images": len(wrong),
        "wrong": {kind: int(wrong[:, own].any(axis=1).sum()) for kind, own in kinds.items()},
        "sure": {kind: int(sure[:, own].any(axis=1).sum()) for kind, own in kinds.items()},
        "known": {one.attribute: known[:, one.span.column].sum() for one in columns_of(part.space)},
        "sure_from": 100 * _SURE,
        "in_train": {name: train[i] for i, name in enumerate(pack.space.classes)},
    }


def _class_section(outcome: EvalPrediction) -> dict[str, Any]:
    """The confusion matrix, the most frequent confusions, and the table of classes."""
    cells, names = confusion(outcome), outcome.space.classes
    support = Counter(outcome.label.tolist())
    errors = Counter({(a, b): n for (a, b), n in cells.items() if a != b}).most_common()
    shown = list(range(len(names)))
    if len(names) > _WHOLE_UP_TO:  # those of the most frequent confusions, pair by pair
        involved = [side for cell, _ in errors for side in cell]
        shown = list(dict.fromkeys(involved + [true for true, _ in cells]))[:_SHOWN_BEYOND]
    counts = [[cells.get((true, predicted), 0) for predicted in shown] for true in shown]
    matrix = {
        "names": [names[i] for i in shown],
        "rows": counts,
        "elsewhere": [support[true] - sum(row) for true, row in zip(shown, counts, strict=True)],
        "whole": len(shown) == len(names),
    }
    pairs = [
        {"true": names[a], "predicted": names[b], "images": n, "share": 100 * n / support[a]}
        for (a, b), n in errors[:_PAIRS]
    ]
    rows = [row | {"taken_for": None, "times": None} for row in class_table(outcome)]
    for (true, predicted), images in reversed(errors):
        rows[true] |= {"taken_for": names[predicted], "times": images}
    return {"matrix": matrix, "pairs": pairs, "rows": _worst_first(rows, "f1")}


def _worst_first(rows: list[dict[str, Any]], score: str) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: (row[score] is None, row[score]))


def _value_sections(results: Results, outcome: EvalPrediction) -> list[dict[str, Any]]:
    """Each many-valued attribute as if it were the class, the one with most mistakes first."""
    assert results.predictions
    labels, said = results.predictions.labels, results.predictions.answers.values
    wrong, sections = ((labels != UNKNOWN) & (labels != said)).sum(axis=0), []
    many = {span.column for span in outcome.space.many_valued}
    columns = [one for one in columns_of(outcome.space) if one.span.column in many]
    for column in sorted(columns, key=lambda one: -wrong[one.span.column])[:_MATRICES]:
        i = column.span.column
        own = replace(
            outcome, space=LabelSpace(column.values), label=labels[:, i], top=said[:, [i]]
        )
        sections.append(_class_section(own) | {"name": column.attribute})
    return sections


def _attribute_section(results: Results, outcome: EvalPrediction) -> dict[str, Any]:
    thresholds = results.details["decisions"]["thresholds"]
    rows = _worst_first(attribute_table(outcome), "ma")
    return {
        "rows": [row | {"threshold": thresholds.get(row["attribute"])} for row in rows],
        "binary": bool(outcome.space.binary),
        "many_valued": len(outcome.space.many_valued),
        "matrices": _value_sections(results, outcome),
        "averages": averages(outcome),
        "left_out": results.split_details["unscorable"],
    }


def _decision_section(results: Results) -> dict[str, Any] | None:
    decisions = results.details["decisions"]
    accept, reject = decisions.get("accept"), decisions.get("reject")
    if not (accept or reject):
        return None
    rows = results.split_details.get("accept", [])
    return {
        "accept": accept,
        "reject": reject,
        "rejected": results.split_scores.get("reject.share"),
        "rows": rows,
        "notes": results.details["triage_notes"],
        "chart": charts.coverage_chart(rows, 100 * accept["precision"]) if rows else None,
    }


def _param_rows(params: dict[str, Any]) -> dict[str, dict[str, str]]:
    """By section, the text of each dotted key."""
    return {
        section: {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in flatten(without_folders(values)).items()
        }
        for section, values in params.items()
    }


def _audit_findings(audit: list[dict[str, str]]) -> list[dict[str, Any]]:
    """The audit's rows by kind, the gravest first."""
    kinds: dict[tuple[str, str], list[dict[str, str]]] = {}
    for row in sorted(audit, key=lambda row: _SEVERITIES.get(row["severity"], len(_SEVERITIES))):
        kinds.setdefault((row["finding"].replace("_", " "), row["severity"]), []).append(row)
    return [
        {
            "name": name,
            "severity": severity,
            "count": len(rows),
            "examples": [*map(_shortened, rows[:_EXAMPLES])],
        }
        for (name, severity), rows in kinds.items()
    ]


def _shortened(row: dict[str, str]) -> dict[str, str]:
    return {
        key: text[:_LONGEST_CELL] + ("\N{HORIZONTAL ELLIPSIS}" if text[_LONGEST_CELL:] else "")
        for key, text in without_folders(row).items()
    }
