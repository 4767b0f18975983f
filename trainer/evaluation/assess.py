"""From a model's logits to every output of the evaluate stage. No Paddle."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import printable
from ..core.errors import UserError, listed
from ..core.files import write_json
from ..core.labels import LabelSpace
from ..core.params import flatten
from ..decisions.postprocess import Postprocess
from ..decisions.rules import Decisions
from ..intervals.bootstrap import FEW_CLUSTERS, clusters_of, draw, interval, rare_attributes
from ..intervals.slices import score_slices
from ..models.card import Card, read_trained_on
from ..pack.reader import Pack
from ..scoring.attributes import unscorable
from ..scoring.columns import column_accuracies, column_of
from ..scoring.custom import CustomMetrics
from ..scoring.headline import headline
from ..scoring.outcome import outcome_of, plain_loss, to_probabilities
from ..scoring.predictions import Predictions
from .calibration import calibration
from .config import EvaluateParams
from .inside import Inside, Rejecting, measure_distances, mistakes_heat
from .outputs import write_confusion, write_eval, write_release
from .preconditions import check_against_data
from .triage import add_results, attribute_lines, fit_triage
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
    scored = {
        split: Scored(pack.labels[pack.rows(split)], _finite(logits_of(split), pack, split))
        for split in ("val", "test")
        if len(pack.rows(split))
    }
    decisions = decide(card.space, params, postprocess, scored.get("val"))
    splits = {
        split: _predictions(pack, split, one, decisions, params) for split, one in scored.items()
    }
    rejecting = measure_distances(inside, pack) if inside and params.reject else Rejecting()
    triage, notes = fit_triage(params, card.space, splits.get("val"), rejecting)
    decisions = replace(decisions, triage=triage)
    metrics = {split: _metrics(one, decisions, custom) for split, one in splits.items()}
    details = {split: _details(one, params) for split, one in splits.items()}
    if triage.is_set:
        for split, one in splits.items():
            add_results(triage, one, rejecting.distances.get(split), metrics[split], details[split])
    heat_maps, heat_note = mistakes_heat(inside, pack, splits) if inside else ({}, None)

    about: dict[str, Any] = {"decisions": decisions.to_json(card.space), "splits": details}
    about |= {"triage_notes": notes, "heat_note": heat_note}
    write_eval(Path("artifacts/eval"), splits, about, _trained_on(pack), heat_maps)
    write_release(MODEL, Path("artifacts/release"), card, decisions, rejecting.training)
    write_confusion(Path("metrics/plots/confusion.csv"), splits)
    write_json(Path("metrics/eval.json"), metrics)
    _say(metrics, details)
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


def _finite(logits: np.ndarray, pack: Pack, split: str) -> np.ndarray:
    broken = pack.rows(split)[~np.isfinite(logits).all(axis=1)]
    if len(broken):
        raise UserError(
            f"The model's outputs are not finite for {listed(pack.names[i] for i in broken)}. "
            "Set evaluate.amp.level to O0; if it is so already, train again with a lower rate."
        )
    return logits


def _predictions(
    pack: Pack, split: str, scored: Scored, decisions: Decisions, params: EvaluateParams
) -> Predictions:
    rows = pack.rows(split)
    return Predictions(
        space=pack.space,
        names=[pack.names[row] for row in rows],
        groups=pack.index["group"][rows],
        labels=scored.labels,
        logits=scored.logits,
        probabilities=decisions.probabilities(pack.space, scored.logits),
        thresholds=decisions.thresholds,
        scored=None if params.attributes is None else tuple(params.attributes),
        class_column=pack.label_column,
        digests=pack.image_digests[rows],
        slices={name: [values[row] for row in rows] for name, values in pack.slices.items()},
    )


def _metrics(
    predictions: Predictions, decisions: Decisions, custom: CustomMetrics
) -> dict[str, Any]:
    scaled = replace(predictions, logits=decisions.scaled(predictions.space, predictions.logits))
    part, outcome = scaled.limited(scaled.scored), outcome_of(predictions)
    loss = round(plain_loss(part.space, part.labels, part.logits), 6)
    scores: dict[str, Any] = {"n": len(part.names), "loss": loss, **headline(outcome)}
    if columns := column_accuracies(outcome.columns):
        scores["columns"] = {name: {"acc": score} for name, score in columns.items()}
    return scores | custom(outcome)  # a user's metric called `columns` keeps its name


def _details(predictions: Predictions, params: EvaluateParams) -> dict[str, Any]:
    outcome, clusters = outcome_of(predictions), clusters_of(predictions.groups)
    (draws,) = draw([outcome], clusters, params.resamples, params.seed)
    plain = to_probabilities(predictions.space, predictions.logits)
    adjusted = not np.array_equal(plain, predictions.probabilities)
    return {
        "units": int(clusters.max()) + 1,
        "few_units": bool(clusters.max() + 1 < FEW_CLUSTERS),
        "rare_attributes": rare_attributes(outcome),
        "intervals": {name: interval(shares) for name, shares in draws.items()},
        "calibration": calibration(predictions),
        "raw_calibration": calibration(replace(predictions, probabilities=plain))
        if adjusted
        else {},
        "unscorable": unscorable(outcome),
        "slices": score_slices(
            outcome, predictions.groups, predictions.slices, params.resamples, params.seed
        ),
    }


def _say(metrics: dict[str, dict[str, Any]], details: dict[str, Any]) -> None:
    if not metrics:
        print("Val and test are empty, so there is nothing to score.")
    for split, scores in metrics.items():
        print(f"{split}: {scores['n']:,} images, loss {scores['loss']:.4f}")
        flat = flatten(scores)
        columns = [name for name in flat if column_of(name)]
        hidden = ["n", "loss", *(columns if "acc1" in flat and len(columns) == 1 else ())]
        width = max(14, *map(len, flat)) + 1
        for name, value in flat.items():
            ends = details[split]["intervals"].get(name)
            spread = f"  (95%: {ends['low']:.2f} to {ends['high']:.2f})" if ends else ""
            if name not in hidden:
                print(f"  {name:<{width}}{value:7.{2 if ends else 4}f}{spread}")
        for line in attribute_lines(details[split]):
            print(printable(f"  {line}"))
        if names := details[split]["unscorable"]:
            print(f"  Left out of ma and map, with no positive or no negative: {listed(names)}.")
        for column, found in details[split]["slices"].items():
            for row in found["values"][:1]:
                print(printable(f"  Weakest {column}: {_slice(row)}"))


def _slice(row: dict[str, Any]) -> str:
    name, one = next(iter(row["scores"].items()))
    ends = f"(95%: {one['low']:.2f} to {one['high']:.2f})"
    return f"{row['value'] or '(unknown)'}, n = {row['n']:,}, {name} {one['score']:.2f}  {ends}"
