"""From a model's logits to every output of the evaluate stage. No Paddle."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import printable
from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.labels import UNKNOWN, LabelSpace
from ..decisions.postprocess import Postprocess
from ..decisions.rules import Decisions
from ..intervals.bootstrap import FEW_CLUSTERS, clusters_of, draw, interval, rare_attributes
from ..intervals.slices import score_slices
from ..models.card import Card, read_trained_on
from ..pack.reader import Pack
from ..scoring.attributes import unscorable
from ..scoring.blocks import joined
from ..scoring.brief import Brief
from ..scoring.columns import column_accuracies
from ..scoring.custom import CustomMetrics
from ..scoring.headline import headline
from ..scoring.outcome import outcome_of, plain_loss
from ..scoring.predictions import Predictions, write_predictions
from .calibration import calibration
from .config import EvaluateParams
from .console import say_scores
from .inside import Inside, Rejecting, measure_distances, mistakes_heat
from .outputs import write_confusion, write_eval, write_release
from .preconditions import check_against_data
from .probabilities import probability_blocks
from .triage import add_results, fit_triage
from .tuning import Scored, decide

DATA, MODEL = Path("artifacts/data"), Path("artifacts/model")


def assess(
    params: EvaluateParams,
    card: Card,
    pack: Pack,
    logits_of: Callable[[str], np.ndarray],
    inside: Inside | None = None,
) -> None:
    """Score val and test. `logits_of(split)` runs the model, once the params have proved sound.

    Without `inside`, nothing is rejected and there are no heat maps.
    """
    _check(params, card.space, pack)
    custom = CustomMetrics(params.metrics, "evaluate.metrics")
    part = params.postprocess
    postprocess = Postprocess(part.type, part.args, "evaluate.postprocess") if part else None
    with atomic_folder(Path("artifacts/eval")) as draft:
        splits, metrics, details = {}, {}, {}
        for split in ("val", "test"):
            one = _scored(pack, split, logits_of)
            if split == "val":
                decisions = decide(card.space, params, postprocess, one)
            if one:
                splits[split] = own = _predictions(pack, split, one, decisions, params)
                blocks = probability_blocks(pack.space, decisions, one.logits)
                write_predictions(draft / f"{split}.parquet", own, one.logits, blocks)
                metrics[split] = _metrics(own, one.logits, decisions, custom)
                details[split] = _details(own, one.logits, decisions, params)
            del one  # with many classes, the logits are most of the memory
        rejecting = measure_distances(inside, pack) if inside and params.reject else Rejecting()
        triage, notes = fit_triage(params, card.space, splits.get("val"), rejecting)
        decisions = replace(decisions, triage=triage)
        if triage.is_set:
            for split, own in splits.items():
                distances = rejecting.distances.get(split)
                add_results(triage, own, distances, metrics[split], details[split])
        heat_maps, heat_note = mistakes_heat(inside, pack, splits) if inside else ({}, None)
        about: dict[str, Any] = {"decisions": decisions.to_json(card.space), "splits": details}
        about |= {"triage_notes": notes, "heat_note": heat_note}
        write_eval(draft, splits, about, _trained_on(pack), heat_maps)
    write_release(MODEL, Path("artifacts/release"), card, decisions, rejecting.training)
    write_confusion(Path("metrics/plots/confusion.csv"), splits)
    write_json(Path("metrics/eval.json"), metrics)
    say_scores(metrics, details)
    for line in filter(None, [*notes, heat_note]):
        print(printable(line))


def _check(params: EvaluateParams, space: LabelSpace, pack: Pack) -> None:
    if space != pack.space:
        raise UserError(f"{MODEL} was trained on other labels than {DATA} has. Run `dvc repro`.")
    check_against_data(params, pack)


def _trained_on(pack: Pack) -> np.ndarray:
    """The model's own record, which covers a teacher's images too. An older model has none."""
    recorded = read_trained_on(MODEL)
    return pack.image_digests[pack.rows("train")] if recorded is None else recorded


def _scored(pack: Pack, split: str, logits_of: Callable[[str], np.ndarray]) -> Scored | None:
    if not len(rows := pack.rows(split)):
        return None
    logits = logits_of(split)
    broken = rows[~(np.isfinite(logits.min(axis=1)) & np.isfinite(logits.max(axis=1)))]
    if len(broken):
        raise UserError(
            f"The model's outputs are not finite for {listed(pack.names[i] for i in broken)}. "
            "Set evaluate.amp.level to O0; if it is so already, train again with a lower rate."
        )
    return Scored(pack.labels[rows], logits)


def _predictions(
    pack: Pack, split: str, scored: Scored, decisions: Decisions, params: EvaluateParams
) -> Predictions:
    rows = pack.rows(split)
    return Predictions(
        space=pack.space,
        names=[pack.names[row] for row in rows],
        groups=pack.index["group"][rows],
        labels=scored.labels,
        brief=Brief.of(pack.space, probability_blocks(pack.space, decisions, scored.logits)),
        thresholds=decisions.thresholds,
        scored=None if params.attributes is None else tuple(params.attributes),
        class_column=pack.label_column,
        digests=pack.image_digests[rows],
        slices={name: [values[row] for row in rows] for name, values in pack.slices.items()},
    )


def _metrics(
    predictions: Predictions, logits: np.ndarray, decisions: Decisions, custom: CustomMetrics
) -> dict[str, Any]:
    space, outcome = predictions.space, outcome_of(predictions)
    kept = set(outcome.space.attributes)
    labels = np.where([True, *(a in kept for a in space.attributes)], predictions.labels, UNKNOWN)
    loss = round(plain_loss(space, labels, logits, partial(decisions.scaled, space)), 6)
    scores: dict[str, Any] = {"n": len(labels), "loss": loss, **headline(outcome)}
    if columns := column_accuracies(outcome.columns):
        scores["columns"] = {name: {"acc": score} for name, score in columns.items()}
    if custom:
        blocks = probability_blocks(space, decisions, logits)
        classes = joined((block[:, : len(space.classes)] for block in blocks), len(labels))
        outcome = replace(outcome, class_probability=classes)
    return scores | custom(outcome)  # a user's metric called `columns` keeps its name


def _details(
    predictions: Predictions, logits: np.ndarray, decisions: Decisions, params: EvaluateParams
) -> dict[str, Any]:
    outcome, clusters = outcome_of(predictions), clusters_of(predictions.groups)
    (draws,) = draw([outcome], clusters, params.resamples, params.seed)
    raw = {}
    if decisions.postprocess or set(decisions.temperature.values()) - {1}:
        plain = probability_blocks(predictions.space, Decisions(decisions.thresholds), logits)
        raw = calibration(replace(predictions, brief=Brief.of(predictions.space, plain)))
    return {
        "units": int(clusters.max()) + 1,
        "few_units": bool(clusters.max() + 1 < FEW_CLUSTERS),
        "rare_attributes": rare_attributes(outcome),
        "intervals": {name: interval(shares) for name, shares in draws.items()},
        "calibration": calibration(predictions),
        "raw_calibration": raw,
        "unscorable": unscorable(outcome),
        "slices": score_slices(
            outcome, predictions.groups, predictions.slices, params.resamples, params.seed
        ),
    }
