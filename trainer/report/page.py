"""The report's page: one file that loads nothing.

The names that the templates are given are public, since a project may have templates of its own.
"""

import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import paths
from ..core.errors import UserError
from ..core.files import atomic_folder, write_text
from ..core.labels import UNKNOWN, LabelSpace
from ..core.params import flatten
from ..metrics.answers import CAMS_PER_GALLERY, LabelColumn, cam_key, columns_of, confident_mistakes
from ..metrics.eval_prediction import EvalPrediction
from ..metrics.scores import attribute_table, averages, class_table, confusion
from . import charts, summary
from .config import ReportParams
from .rendering import heat_picture, picture, render, whole_picture
from .results import Results, without_folders

_WHOLE_UP_TO, _SHOWN_BEYOND = 32, 24  # classes in the confusion matrix
_PAIRS = 12
_MATRICES = 12  # of many-valued attributes
_CELL_PHOTOS = 15  # for each of report.mistakes
_SURE = 0.9  # a mistake this confident is often a wrong label
_SEVERITIES = {"bad": 0, "warning": 1, "dropped": 2, "note": 3}
_EXAMPLES, _RIGHT_PER_CELL = 25, 6


def write_report(params: ReportParams, sections: dict[str, Any]) -> None:
    """`sections` holds the `data` and `evaluate` params."""
    try:
        results = Results(sections, params.split)
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing.", hint="Run `dvc repro`.") from None
    scores, details, outcome = summary.score_rows(results), results.split_details, results.outcome
    shown, units = results.split_scores, details.get("units", 0)
    page = render(
        "page",
        title=params.title,
        split=results.split or None,
        splits=sorted(results.scores, key=lambda split: split != results.split),
        scores=scores,
        slices=details.get("slices", {}),
        title_of=summary.title_of,
        facts=summary.facts(results),
        columns=results.columns,
        pooled=summary.score_rows(results, pooled=True),
        cautions=list(summary.cautions(results)),
        training=list(charts.training_charts(results)),
        calibration=summary.calibration_rows(results),
        data=results.data,
        findings=_audit_findings(results.audit),
        params={section: _param_texts(values) for section, values in results.params.items()},
        resampled=summary.counted(units, "image" if units == len(outcome.label) else "group"),
        classes=_class_section(outcome) if "acc1" in shown else None,
        attributes=_attribute_section(results) if "attr_f1" in shown else None,
        curves=list(charts.curve_charts(results)),
        mistakes=galleries(results, params.mistakes),
        labels=_label_facts(results) if results.split else None,
        cell_photos=_cell_photos(results, _CELL_PHOTOS * params.mistakes),
        heat_maps=CAMS_PER_GALLERY,
        heat_note=results.details.get("heat_note"),
        triage=_decision_section(results),
    )
    with atomic_folder(paths.REPORT) as draft:
        write_text(draft / "index.html", page)
    write_text(paths.SUMMARY, summary.render_summary(results, scores, params.title))
    print(f"Wrote {paths.REPORT.as_posix()}/index.html and {paths.SUMMARY.as_posix()}.")


def _label_facts(results: Results) -> dict[str, Any]:
    """What the opening sentences need. The class decides them where there is one."""
    part, answers, pack = results.predictions, results.answers, results.pack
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


def _attribute_section(results: Results) -> dict[str, Any]:
    outcome, thresholds = results.outcome, results.details["decisions"]["thresholds"]
    # Each many-valued attribute is shown as if it were the class, the one with most mistakes first.
    labels, said = results.predictions.labels, results.answers.values
    wrong, matrices = ((labels != UNKNOWN) & (labels != said)).sum(axis=0), []
    for span in sorted(outcome.space.many_valued, key=lambda one: -wrong[one.column])[:_MATRICES]:
        attribute, i = outcome.space.attributes[span.column - 1], span.column
        own = replace(outcome, space=LabelSpace(attribute.values), label=labels[:, i])
        matrices.append(_class_section(replace(own, top=said[:, [i]])) | {"name": attribute.name})
    rows = _worst_first(attribute_table(outcome), "ma")
    return {
        "rows": [row | {"threshold": thresholds.get(row["attribute"])} for row in rows],
        "binary": bool(outcome.space.binary),
        "many_valued": len(outcome.space.many_valued),
        "matrices": matrices,
        "averages": averages(outcome),
        "left_out": results.split_details["unscorable"],
    }


def _decision_section(results: Results) -> dict[str, Any] | None:
    accept, reject = map(results.details["decisions"].get, ("accept", "reject"))
    if not (results.split and (accept or reject)):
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


def _param_texts(section: dict[str, Any]) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in flatten(without_folders(section)).items()
    }


def _audit_findings(audit: list[dict[str, str]]) -> list[dict[str, Any]]:
    """The audit's rows by kind, the gravest first."""
    kinds: dict[tuple[str, str], dict[str, Any]] = {}
    for row in sorted(audit, key=lambda row: _SEVERITIES.get(row["severity"], len(_SEVERITIES))):
        name, severity = row["finding"].replace("_", " "), row["severity"]
        blank = {"name": name, "severity": severity, "count": 0, "examples": []}
        kind = kinds.setdefault((name, severity), blank)
        kind["count"] += 1
        if kind["count"] <= _EXAMPLES:
            kind["examples"].append(without_folders(row))
    return list(kinds.values())


def galleries(results: Results, most: int) -> dict[str, list[dict[str, Any]]]:
    """The most confident mistakes, which are often wrong labels, by the gallery's title."""
    part, found = results.predictions, dict[str, list[dict[str, Any]]]()
    for one in _photos(results, confident_mistakes(part.space, results.answers, part.labels, most)):
        found.setdefault("Attributes" if one["attribute"] else "Classes", []).append(one)
    return found


def _cell_photos(results: Results, most: int) -> list[dict[str, Any]]:
    """At most `most` over all cells: the surest mistakes, then the least sure right answers."""
    labels, answers = results.predictions.labels, results.answers
    columns = {column.span.column: column for column in columns_of(results.predictions.space)}

    def turns() -> Iterator[tuple[float, int, int]]:
        for i in columns:
            own = _turns(labels[:, i], answers.values[:, i], answers.confidences[:, i])
            first = np.argsort(own, kind="stable")[: min(most, np.isfinite(own).sum())]
            yield from ((own[row], int(row), i) for row in first)

    photos = _photos(results, ((row, columns[i]) for _, row, i in heapq.nsmallest(most, turns())))
    return sorted(photos, key=_surest_mistakes_first)


def _surest_mistakes_first(photo: dict[str, Any]) -> float:
    return float(photo["confidence"]) * (1 if photo["labelled"] == photo["predicted"] else -1)


def _turns(label: np.ndarray, said: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """[images]: the lower, the sooner it gets a place in the page; infinite for never.

    Cells take turns, and one with n mistakes takes √n turns for each of a cell with one.
    """
    wrong = label != said
    pair = label.astype(np.int64) << 32 | said
    _, cell, sizes = np.unique(pair, return_inverse=True, return_counts=True)
    order = np.lexsort((np.where(wrong, -confidence, confidence), cell))
    place = np.argsort(order) - (np.cumsum(sizes) - sizes)[cell] + 1
    turn = np.where(wrong, place / np.sqrt(sizes[cell]), 1 + place)
    return np.where((label != UNKNOWN) & (wrong | (place <= _RIGHT_PER_CELL)), turn, np.inf)


def _photos(results: Results, cells: Iterable[tuple[int, LabelColumn]]) -> Iterator[dict[str, Any]]:
    """`picture`, `heat` and `whole` are data URLs. The last is of the photo around a box."""
    part, answers, pack = results.predictions, results.answers, results.pack
    pack_row = {name: row for row, name in enumerate(pack.names)}
    for row, column in cells:
        cell, name = (row, column.span.column), part.names[row]
        heat_map = results.heat_maps.get(cam_key(results.split, row, column))
        yield {
            "image": without_folders(name),
            "picture": picture(pack.image(pack_row[name])),
            "attribute": column.attribute,
            "labelled": column.values[part.labels[cell]],
            "predicted": column.values[answers.values[cell]],
            "confidence": 100 * float(answers.confidences[cell]),
            "heat": None if heat_map is None else heat_picture(heat_map),
            "whole": whole_picture(pack.in_photo(pack_row[name])),
        }
