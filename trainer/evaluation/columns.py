"""Each column's accuracy beside the majority baseline, which gives train's commonest answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.labels import UNKNOWN
from ..data.pack import Pack
from ..inference.decisions import DEFAULT_THRESHOLD
from ..metrics.arrays import percent
from ..metrics.bootstrap import clusters_of
from ..metrics.eval_prediction import column_spans, outcome_of
from ..metrics.predictions import Predictions


def column_table(predictions: Predictions, pack: Pack) -> dict[str, dict[str, Any]]:
    """For each scored column with a known label, by its name in a metric's key.

    A positive is a yes; in any other column, it is any value but the commonest.
    """
    part, train = predictions.limited(predictions.scored), pack.rows("train")
    in_pack = {one.name: column for column, one in enumerate(pack.space.attributes, 1)}
    units, train_units = clusters_of(part.groups), clusters_of(pack.index["group"][train])
    hits, table = outcome_of(part).columns, {}
    # A tuned threshold gives up accuracy on purpose, so learning is judged without it.
    untuned = replace(part, thresholds=np.full_like(part.thresholds, DEFAULT_THRESHOLD))
    likeliest_hits = outcome_of(untuned).columns
    for name, span in column_spans(part.space, part.class_column).items():
        labels = part.labels[:, span.column]
        if not (known := labels != UNKNOWN).any():
            continue
        attribute = part.space.attributes[span.column - 1] if span.column else None
        taught = pack.labels[train, in_pack[attribute.name] if attribute else 0]
        commonest = np.bincount(taught[taught != UNKNOWN], minlength=1).argmax()
        baseline = (labels == commonest)[known].mean()
        # A split that has only the commonest answer cannot show what the other values taught.
        is_untested = baseline == 1 and ((taught != UNKNOWN) & (taught != commonest)).any()
        table[name] = {
            "title": attribute.name if attribute else part.class_column,
            "acc": percent(hits[name][known].mean()),
            "baseline": percent(baseline),
            "learned": bool(is_untested or likeliest_hits[name][known].mean() > baseline),
        }
        negative = 0 if attribute and not attribute.values else commonest
        for prefix, codes, groups in (("", labels, units), ("train_", taught, train_units)):
            positives = groups[(codes != UNKNOWN) & (codes != negative)]
            table[name][f"{prefix}positives"] = len(positives)
            table[name][f"{prefix}positive_groups"] = len(np.unique(positives))
    return table
