"""From a model's logits to every output of the evaluate stage. No Paddle."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import paths
from ..core.console import printable
from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.labels import UNKNOWN
from ..data.pack import Pack
from ..inference.decisions import Decisions
from ..inference.drift import DriftReference, reference_sample
from ..metrics.arrays import joined, percent
from ..metrics.bootstrap import clusters_of
from ..metrics.eval_prediction import outcome_of, plain_loss
from ..metrics.intervals import score_intervals, score_slices
from ..metrics.predictions import Predictions, write_predictions
from ..metrics.scores import (
    COLUMN_ACC,
    COLUMN_BASELINE,
    MOST_COLUMNS,
    CustomMetrics,
    headline,
    unscorable,
)
from ..models.model_folder import ModelConfig
from .calibration import calibration, fit_decisions, probability_blocks, rare_priors
from .columns import column_table
from .config import EvaluateParams, check_against_data
from .outputs import (
    mistake_heat_maps,
    print_scores,
    print_unlearned,
    write_confusion,
    write_eval,
    write_release,
)
from .pooling import Pools, fit_pooled_temperature, pool
from .selective import add_results, fit_triage, measure_distances, ood_sample

if TYPE_CHECKING:
    from ..inference.network_model import PackModel


def assess(
    params: EvaluateParams,
    config: ModelConfig,
    pack: Pack,
    logits_of: Callable[[str], np.ndarray],
    model: "PackModel | None" = None,
) -> None:
    """Score val and test. `logits_of(split)` runs the model, once the params have proved sound.

    Without `model`, nothing is rejected and there are no heat maps.
    """
    if config.space != pack.space:
        message = f"{paths.MODEL} was trained on other labels than {paths.DATA} has."
        raise UserError(message, hint="Run `dvc repro`.")
    check_against_data(params, pack)
    custom = CustomMetrics(params.metrics, "evaluate.metrics")
    with atomic_folder(paths.EVAL) as draft:
        splits, metrics, details = {}, {}, {}
        for split in ("val", "test"):
            rows = pack.rows(split)
            logits = _checked(logits_of(split), pack, rows) if len(rows) else None
            if split == "val":
                priors = rare_priors(pack) if params.threshold == "tuned" else None
                decisions = fit_decisions(config.space, params, pack.labels[rows], logits, priors)
            if logits is not None:
                splits[split] = own = _predictions(pack, rows, logits, decisions, params)
                blocks = probability_blocks(pack.space, decisions, logits)
                write_predictions(draft / f"{split}.parquet", own, logits, blocks)
                columns = column_table(own, pack)
                metrics[split] = _metrics(own, logits, decisions, custom, columns)
                details[split] = _details(own, logits, decisions, params) | {"columns": columns}
                if pools := pool(own, logits, decisions):
                    if split == "val" and params.temperature == "tuned":
                        decisions = fit_pooled_temperature(pack.space, pools, decisions)
                    scores, details[split]["pooled"] = _pooled(own, pools, decisions, params, pack)
                    metrics[split].setdefault("pooled", scores)
            del logits  # with many classes, they are most of the memory
        ood, distances = measure_distances(model) if model and model.keeps_features else (None, {})
        reference = None
        if model and (val := splits.get("val")):
            reference = DriftReference.of(val, model.features("val", reference_sample(val.groups)))
        triage, notes = fit_triage(params, config.space, splits.get("val"), distances.get("val"))
        if triage.accept or triage.reject:
            for split, own in splits.items():
                add_results(triage, own, distances.get(split), metrics[split], details[split])
        heat_maps, heat_note = mistake_heat_maps(model, splits) if model else ({}, None)
        config = replace(config, decisions=replace(decisions, triage=triage).to_json(config.space))
        about: dict[str, Any] = {"decisions": config.decisions, "splits": details}
        about |= {"triage_notes": notes, "heat_note": heat_note}
        write_eval(draft, pack, splits, about, heat_maps)
    write_release(config, ood, reference)
    write_confusion(splits)
    write_json(paths.EVAL_METRICS, metrics)
    print_scores(metrics, details)
    for line in filter(None, [*notes, heat_note]):
        print(printable(line))
    print_unlearned(details)


def assist(model: "PackModel") -> None:
    """For every process but the main one: the collective passes of `assess`, in its order."""
    for split in ("val", "test"):
        if len(model.pack.rows(split)):
            model.logits(split)
    if model.keeps_features:
        model.features("train", ood_sample(model.pack)[0])
    if len(rows := model.pack.rows("val")):
        model.features("val", reference_sample(model.pack.index["group"][rows]))


def _checked(logits: np.ndarray, pack: Pack, rows: np.ndarray) -> np.ndarray:
    broken = rows[~(np.isfinite(logits.min(axis=1)) & np.isfinite(logits.max(axis=1)))]
    if len(broken):
        raise UserError(
            f"The model's outputs are not finite for {listed(pack.names[i] for i in broken)}.",
            hint="Set evaluate.amp.level to O0; if it is so already, train with a lower rate.",
        )
    return logits


def _predictions(
    pack: Pack, rows: np.ndarray, logits: np.ndarray, decisions: Decisions, params: EvaluateParams
) -> Predictions:
    return Predictions.of(
        space=pack.space,
        names=[pack.names[row] for row in rows],
        groups=pack.index["group"][rows],
        labels=pack.labels[rows],
        probabilities=probability_blocks(pack.space, decisions, logits),
        thresholds=decisions.thresholds,
        scored=None if params.attributes is None else tuple(params.attributes),
        class_column=pack.label_column,
        digests=pack.image_digests[rows],
        slices={name: [values[row] for row in rows] for name, values in pack.slices.items()},
    )


def _metrics(
    predictions: Predictions,
    logits: np.ndarray,
    decisions: Decisions,
    custom: CustomMetrics,
    columns: dict[str, dict[str, Any]],
) -> dict[str, Any]:
    space, outcome = predictions.space, outcome_of(predictions)
    kept = set(outcome.space.attributes)
    labels = np.where([True, *(a in kept for a in space.attributes)], predictions.labels, UNKNOWN)
    loss = round(plain_loss(space, labels, logits, partial(decisions.scaled, space)), 6)
    scores: dict[str, Any] = {"n": len(labels), "loss": loss, **headline(outcome)}
    pairs = {name: {k: row[k] for k in ("acc", "baseline")} for name, row in columns.items()}
    if len(pairs) > 1:
        for key, part in ((COLUMN_ACC, "acc"), (COLUMN_BASELINE, "baseline")):
            scores[key] = percent(np.mean([pair[part] for pair in pairs.values()]) / 100)
    if 0 < len(pairs) <= MOST_COLUMNS:
        scores["columns"] = pairs
    if custom:
        blocks = probability_blocks(space, decisions, logits)
        classes = joined((block[:, : len(space.classes)] for block in blocks), len(labels))
        outcome = replace(outcome, class_probability=classes)
    return scores | custom(outcome)  # a user's metric called `columns` keeps its name


def _pooled(
    single: Predictions, pools: Pools, decisions: Decisions, params: EvaluateParams, pack: Pack
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The metrics and the details of one answer a group."""
    pooled, logits = pools.predictions(single, decisions), pools.logits(pack.space, decisions)
    tempered = replace(decisions, temperature={})  # those logits have had both temperatures
    custom, columns = CustomMetrics(params.metrics, "evaluate.metrics"), column_table(pooled, pack)
    intervals = score_intervals(outcome_of(pooled), pooled.groups, params.resamples, params.seed)
    details = {"images": int(pools.sizes.sum()), "intervals": intervals, "columns": columns}
    return _metrics(pooled, logits, tempered, custom, columns), details


def _details(
    predictions: Predictions, logits: np.ndarray, decisions: Decisions, params: EvaluateParams
) -> dict[str, Any]:
    outcome, groups, raw = outcome_of(predictions), predictions.groups, {}
    if decisions.postprocess or set(decisions.temperature.values()) - {1}:
        plain = probability_blocks(predictions.space, Decisions(decisions.thresholds), logits)
        raw = calibration(predictions.with_probabilities(plain))
    return {
        "units": int(clusters_of(groups).max()) + 1,
        "intervals": score_intervals(outcome, groups, params.resamples, params.seed),
        "calibration": calibration(predictions),
        "raw_calibration": raw,
        "unscorable": unscorable(outcome),
        "slices": score_slices(outcome, groups, predictions.slices, params.resamples, params.seed),
    }
