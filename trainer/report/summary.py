"""The headline scores, the facts that a reader needs beside them, and both as Markdown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.console import printable
from ..core.errors import listed
from ..core.labels import SPLITS, UNKNOWN, LabelSpace
from ..metrics.answers import top_k
from ..metrics.arrays import ratio
from ..metrics.eval_prediction import outcome_of
from ..metrics.scores import attribute_table, class_table, column_of, every_score, worth_showing
from .results import Results, without_folders

_WEAKEST = 3
TERMS = {"label": "Class", "binary": "Binary attributes", "many_valued": "Many-valued attributes"}
_TITLES = {
    "acc1": "Top-1 accuracy",
    "acc5": "Top-5 accuracy",
    "column_acc": "Mean accuracy of the columns",
    "ma": "Attribute mA",
    "map": "Attribute mAP",
    "attr_accuracy": "Attribute accuracy",
    "attr_precision": "Attribute precision",
    "attr_recall": "Attribute recall",
    "attr_f1": "Attribute F1",
    "accept.coverage": "Classes accepted",
    "accept.precision": "Precision of those accepted",
    "reject.share": "Rejected",
    "loss": "Loss",
}
_TITLES |= {f"{key}_strict": f"{name}, strict" for key, name in _TITLES.items() if "attr_" in key}


def literal(text: str) -> str:
    """A code span, in which Markdown, HTML and @mentions do nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " if "`" in text else ""
    return f"{fence}{gap}{printable(' '.join(text.split())) or ' '}{gap}{fence}"


def table(rows: Sequence[Sequence[str]], sides: str) -> str:
    """The first row is the head. `sides` has < or > for each column."""
    rule = ["---" if side == "<" else "---:" for side in sides]
    # A bar ends a cell even inside a code span.
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (rows[0], rule, *rows[1:]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


@dataclass(frozen=True)
class Score:
    key: str
    title: str
    values: dict[str, float]  # by split
    interval: dict[str, float] | None  # on the split shown; the loss and users' metrics have none
    baseline: float | None

    def text(self, split: str) -> str:
        percentage = column_of(self.key) or (self.key in _TITLES and self.key != "loss")
        digits = 2 if percentage else 4
        return f"{self.values[split]:.{digits}f}" if split in self.values else ""


def title_of(key: str) -> str:
    column = column_of(key)
    return f"Accuracy of {column}" if column else _TITLES.get(key, key)


def score_rows(results: Results, pooled: bool = False) -> list[Score]:
    """`pooled` gives those of one answer for each group, under the same keys."""
    details = results.split_details.get("pooled", {}) if pooled else results.split_details
    intervals, baseline = details.get("intervals", {}), {} if pooled else majority_scores(results)
    prefix, splits = "pooled." if pooled else "", results.scores.items()
    every = dict.fromkeys(key for _, one in splits for key in one)
    rows = []
    for key in sorted(worth_showing(intervals if pooled else every), key=lambda key: key == "loss"):
        values = {split: one[prefix + key] for split, one in splits if prefix + key in one}
        rows.append(Score(key, title_of(key), values, intervals.get(key), baseline.get(key)))
    return rows


def majority_scores(results: Results) -> dict[str, float]:
    """The scores of answering every image with the frequencies of the labels in train."""
    pack, own = results.pack, results.predictions
    label = pack.labels[train := pack.rows("train"), 0]
    classes = np.bincount(label[label != UNKNOWN], minlength=len(pack.space.classes))
    truth = LabelSpace((), pack.space.attributes).attribute_truth(pack.labels[train])
    rates = ratio((truth == 1).sum(axis=0), (truth != UNKNOWN).sum(axis=0))
    del truth
    rates = rates[np.isin(pack.space.attribute_names, own.space.attribute_names)]
    top = np.broadcast_to(top_k(classes[None]), own.top.shape)
    naive = replace(own, top=top, probability=np.broadcast_to(rates, own.probability.shape))
    return every_score(outcome_of(replace(naive, thresholds=np.full(len(rates), 0.5))))


def facts(results: Results) -> dict[str, str]:
    model, train, space = results.params["model"], results.train, results.pack.space
    start = f"from {without_folders(model['pretrained'])}" if model.get("pretrained") else None
    size = " \N{MULTIPLICATION SIGN} ".join(map(str, model["image_size"]))
    kinds = [(len(space.classes), "class", "classes")]
    kinds.append((len(space.attributes), "attribute", "attributes"))
    weights = "EMA" if train["weights"] == "ema" else "raw"
    return {
        "Model": f"{model['type']} {start or 'from scratch'}, {size} px",
        "Labels": ", ".join(counted(*kind) for kind in kinds if kind[0]),
        "Images": ", ".join(f"{results.data[split]:,} {split}" for split in SPLITS),
        "Weights": f"{weights}, from epoch {train['best_epoch']} of {train['epochs']}",
    }


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def cautions(results: Results) -> Iterator[str]:
    """Reasons not to take the scores at face value. They hold no text of the user's."""
    if not results.split:
        yield "Val and test are empty, so there are no scores."
        return
    if results.split == "val":
        yield "Val chose the epoch and any tuned setting, so its scores are optimistic."
    scored, every = results.predictions.space.attributes, results.pack.space.attributes
    if scored != every:
        yield f"Scores cover {len(scored)} of the {len(every)} attributes."
    if skipped := results.data.get("skipped"):
        yield f"Prepare skipped {counted(skipped, 'row')} of the data; see the audit."
    if copies := results.data.get("duplicates"):
        yield f"The data has {counted(copies, 'duplicate image')}; see the audit."
    if corrections := results.data.get("corrections"):
        yield (
            f"The labels include {counted(corrections, 'correction')} from "
            "curation/corrections.csv. Any made to test on a model's advice flatter that model."
        )


def calibration_rows(results: Results) -> list[dict[str, Any]]:
    details = results.split_details
    return [
        {
            "title": TERMS[term],
            "ece": found["ece"],
            "raw": details["raw_calibration"].get(term, {}).get("ece"),
            "temperature": results.details["decisions"]["temperature"][term],
        }
        for term, found in details.get("calibration", {}).items()
    ]


def render_summary(results: Results, scores: list[Score], title: str) -> str:
    """Short enough for a pull-request comment."""
    about = facts(results)
    about["Model"] = literal(about["Model"])
    blocks = [
        f"### {title if title.replace(' ', '').isalnum() else literal(title)}",
        _table(results, scores) if results.split else "",
        "\n".join(f"- {name}: {text}" for name, text in (about | _findings(results)).items()),
        *(f"> {note}" for note in cautions(results)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(results: Results, scores: list[Score]) -> str:
    others = [split for split in results.scores if split != results.split]
    rows = [["Metric", results.split, "95% interval", "majority baseline", *others]]
    for score in scores:
        ends = "{low:.2f} to {high:.2f}".format(**score.interval) if score.interval else ""
        baseline = "" if score.baseline is None else f"{score.baseline:.2f}"
        rest = [score.text(split) for split in others]
        rows.append([literal(score.key), score.text(results.split), ends, baseline, *rest])
    return table(rows, "<" + ">" * (3 + len(others)))


def _findings(results: Results) -> dict[str, str]:
    errors = [f"{row['ece']:.2f} ({row['title'].lower()})" for row in calibration_rows(results)]
    classes, attributes = class_table(results.outcome), attribute_table(results.outcome)
    found = {
        "Calibration error": ", ".join(errors),
        "Weakest classes by recall": _weakest(classes, "class", "recall", "support"),
        "Weakest attributes by mA": _weakest(attributes, "attribute", "ma", "positives"),
        "Learned nothing": listed(literal(c["title"]) for c in results.columns if not c["learned"]),
        "Left out of mA": listed(map(literal, results.split_details.get("unscorable", ()))),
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
