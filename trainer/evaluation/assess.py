"""From a model's logits to every output of the evaluate stage. No Paddle."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import save

from ..core import paths
from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.labels import UNKNOWN, Span
from ..data.pack import Pack
from ..inference.decisions import DEFAULT_THRESHOLD, Decisions
from ..inference.drift import DriftReference, reference_sample
from ..inference.ood import MahalanobisOOD, fit_mahalanobis
from ..inference.triage import Accept, Reject, Triage
from ..metrics import predictions as stored
from ..metrics import scores
from ..metrics.answers import CAM_FILE, CAMS_PER_GALLERY, cam_key, columns_of, confident_mistakes
from ..metrics.arrays import joined, percent
from ..metrics.bootstrap import clusters_of
from ..metrics.eval_prediction import outcome_of, plain_loss
from ..metrics.intervals import score_intervals, score_slices
from ..metrics.predictions import Predictions
from ..models.model_folder import ModelConfig, read_trained_on, write_model_config
from . import calibration, outputs, selective
from .config import EvaluateParams, check_against_data
from .outputs import Found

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
    run = _Evaluation(params, pack, model)
    with atomic_folder(paths.EVAL) as draft:
        for split in ("val", "test"):
            run.score(split, logits_of, draft)
        # The model's own record covers a teacher's images too. An older model has none.
        if (trained := read_trained_on(paths.MODEL)) is None:
            trained = pack.image_digests[pack.rows("train")]
        stored.write_trained(draft / stored.TRAINED_FILE, trained)
        maps = model.heat_maps(run.mistaken_rows, list(run.mistakes.values())) if model else []
        heat_note = maps if isinstance(maps, str) else None  # why the model has none
        if maps and isinstance(maps, list):
            (draft / CAM_FILE).write_bytes(save(dict(zip(run.mistakes, maps, strict=True))))
        config = replace(config, decisions=run.decisions.to_json(pack.space))
        about: Found = {"format_version": stored.DETAILS_VERSION, "decisions": config.decisions}
        about |= {"splits": run.details, "triage_notes": run.notes, "heat_note": heat_note}
        write_json(draft / "details.json", about)
    with atomic_folder(paths.RELEASE) as draft:
        for file in paths.MODEL.iterdir():
            shutil.copyfile(file, draft / file.name)  # not copy2: DVC may have made it read-only
        for part in (run.ood, run.reference):
            if part:
                part.write(draft)
        write_model_config(draft, config)  # last, for its checksums of the other files
    outputs.write_confusion(run.confusion)
    write_json(paths.EVAL_METRICS, run.metrics)
    outputs.print_results(run.metrics, run.details, [*run.notes, heat_note])


def assist(model: "PackModel") -> None:
    """For every process but the main one: the collective passes of `assess`, in its order."""
    if len(val := model.pack.rows("val")):
        model.logits("val")
        if model.keeps_features:
            model.features("train", selective.ood_sample(model.pack)[0])
        model.features("val", reference_sample(model.pack.index["group"][val]))
    if len(model.pack.rows("test")):
        model.logits("test")


class _Evaluation:
    """It holds one split in memory at a time. Val comes first, and all is fitted on it alone."""

    decisions: Decisions
    notes: list[str]
    ood: MahalanobisOOD | None = None
    reference: DriftReference | None = None

    def __init__(self, params: EvaluateParams, pack: Pack, model: "PackModel | None") -> None:
        self._params, self._pack, self._model = params, pack, model
        self._bootstrap = params.resamples, params.seed
        self._custom = scores.CustomMetrics(params.metrics, "evaluate.metrics")
        self.metrics: dict[str, Found] = {}
        self.details: dict[str, Found] = {}
        self.confusion: list[tuple[str, str, str, int]] = []  # of the last split
        self.mistakes: dict[str, tuple[Span, int]] = {}  # the answer, by `cam_key`
        self.mistaken_rows: list[int] = []  # of the pack

    def score(self, split: str, logits_of: Callable[[str], np.ndarray], folder: Path) -> None:
        space, rows = self._pack.space, self._pack.rows(split)
        logits = logits_of(split) if len(rows) else np.zeros((0, space.width))
        _require_finite(logits, self._pack, rows)
        if split == "val":
            self._fit(rows, logits)
        if not len(rows):
            return
        decisions, own = self.decisions, self._predictions(rows, logits, self.decisions)
        blocks = calibration.probability_blocks(space, decisions, logits)
        stored.write_predictions(folder / f"{split}.parquet", own, logits, blocks)
        calibrate = partial(calibration.calibration, space, own.scored_labels, logits)
        is_adjusted = decisions.postprocess or set(decisions.temperature.values()) - {1}
        raw = calibrate(Decisions(own.thresholds)) if is_adjusted else {}
        calibrated, given = calibrate(decisions), self._of_logits(own, logits, decisions)
        pools = calibration.pool(own, logits, decisions)
        del logits, calibrate  # the bootstrap needs their memory
        metrics, details = self._measure(own, given)
        details |= {"calibration": calibrated, "raw_calibration": raw}
        if pools:
            means = decisions.pooled_logits(space, pools.sums, pools.sizes)
            tempered = replace(decisions, temperature={})  # the means have had both temperatures
            groups = self._predictions(rows[pools.first], means, tempered)
            groups = replace(groups, labels=pools.labels)
            pooled, about = self._measure(groups, self._of_logits(groups, means, tempered))
            metrics.setdefault("pooled", pooled)
            details["pooled"] = {"images": int(pools.sizes.sum()), **about}
        selective.add_results(decisions.triage, own, self._distances(split), metrics, details)
        self._note_mistakes(split, own)
        outcome = outcome_of(own)
        details["units"] = int(clusters_of(own.groups).max()) + 1
        details["unscorable"] = scores.unscorable(outcome)
        details["slices"] = score_slices(outcome, own.groups, own.slices, *self._bootstrap)
        self.metrics[split], self.details[split] = metrics, details
        self.confusion = [(split, *cell) for cell in outputs.confusion_cells(outcome)]
        outputs.write_tables(folder, split, outcome)

    def _fit(self, rows: np.ndarray, logits: np.ndarray) -> None:
        params, pack, model = self._params, self._pack, self._model
        priors = calibration.rare_priors(pack) if params.threshold == "tuned" else None
        decisions = calibration.fit_decisions(pack.space, params, pack.labels[rows], logits, priors)
        val = self._predictions(rows, logits, decisions)
        if params.temperature == "tuned" and (pools := calibration.pool(val, logits, decisions)):
            decisions = calibration.fit_pooled_temperature(pack.space, pools, decisions)
        if model and model.keeps_features:
            chosen, classes = selective.ood_sample(pack)
            self.ood = fit_mahalanobis(model.features("train", chosen), classes)
        if model and len(rows):
            features = model.features("val", reference_sample(val.groups))
            self.reference = DriftReference.of(val, features)
        accept = params.accept.model_dump()
        triage, self.notes = Triage(
            Accept(**accept, label=None, attributes={}) if params.accept.precision else None,
            Reject(share=params.reject, distance=0) if params.reject and self.ood else None,
        ).fitted(val.space, val.answers, val.labels, self._distances("val"), val.groups)
        self.decisions = replace(decisions, triage=triage)

    def _distances(self, split: str) -> np.ndarray | None:
        if not (self._model and self.ood):
            return None
        every = np.arange(len(self._pack.rows(split)))
        return self.ood.distances(self._model.features(split, every))

    def _predictions(self, rows: np.ndarray, logits: np.ndarray, rules: Decisions) -> Predictions:
        pack, scored = self._pack, self._params.attributes
        return Predictions.of(
            space=pack.space,
            names=[pack.names[row] for row in rows],
            groups=pack.index["group"][rows],
            labels=pack.labels[rows].astype(pack.space.label_dtype),
            probabilities=calibration.probability_blocks(pack.space, rules, logits),
            thresholds=rules.thresholds,
            scored=None if scored is None else tuple(scored),
            class_column=pack.label_column,
            digests=pack.image_digests[rows],
            slices={name: [values[row] for row in rows] for name, values in pack.slices.items()},
        )

    def _of_logits(self, own: Predictions, logits: np.ndarray, rules: Decisions) -> Found:
        """The loss, and users' metrics."""
        space = own.space
        loss = plain_loss(space, own.scored_labels, logits, partial(rules.scaled, space))
        found = {"loss": round(loss, 6)}
        if self._custom:
            blocks = calibration.probability_blocks(space, rules, logits)
            classes = joined((block[:, : len(space.classes)] for block in blocks), len(logits))
            found |= self._custom(replace(outcome_of(own), class_probability=classes))
        return found

    def _measure(self, own: Predictions, of_logits: Found) -> tuple[Found, Found]:
        """The metrics and the details that single images and pooled groups both have."""
        columns, outcome = _column_table(own, self._pack), outcome_of(own)
        metrics: Found = {"n": len(own.names), "loss": of_logits["loss"]}
        metrics |= scores.every_score(outcome, [*scores.SCORES, scores.COLUMN_ACC])
        pairs = {name: {k: row[k] for k in ("acc", "baseline")} for name, row in columns.items()}
        if len(pairs) > 1:
            baselines = [pair["baseline"] for pair in pairs.values()]
            metrics[scores.COLUMN_BASELINE] = percent(np.mean(baselines) / 100)
        if 0 < len(pairs) <= scores.MOST_COLUMNS:
            metrics["columns"] = pairs  # a user's metric of that name takes its place
        intervals = score_intervals(outcome, own.groups, *self._bootstrap)
        return metrics | of_logits, {"intervals": intervals, "columns": columns}

    def _note_mistakes(self, split: str, own: Predictions) -> None:
        """Those that the report may show."""
        answers, labels, in_pack = own.answers, own.scored_labels, self._pack.rows(split)
        for row, column in confident_mistakes(own.space, answers, labels, CAMS_PER_GALLERY):
            answer = int(answers.values[row, column.span.column])
            self.mistakes[cam_key(split, row, column)] = column.span, answer
            self.mistaken_rows.append(int(in_pack[row]))


def _require_finite(logits: np.ndarray, pack: Pack, rows: np.ndarray) -> None:
    broken = rows[~(np.isfinite(logits.min(axis=1)) & np.isfinite(logits.max(axis=1)))]
    if len(broken):
        raise UserError(
            f"The model's outputs are not finite for {listed(pack.names[i] for i in broken)}.",
            hint="Set evaluate.amp.level to O0; if it is so already, train with a lower rate.",
        )


def _column_table(own: Predictions, pack: Pack) -> dict[str, Found]:
    """Each scored column with a known label, beside the baseline of train's commonest answer.

    A positive is a yes; in any other column, it is any value but the commonest.
    """
    part, train, table = own.limited(own.scored), pack.rows("train"), {}
    in_pack = {column.attribute: column.span.column for column in columns_of(pack.space)}
    units, train_units = clusters_of(part.groups), clusters_of(pack.index["group"][train])
    # A tuned threshold gives up accuracy on purpose, so learning is judged without it.
    untuned = replace(part, thresholds=np.full_like(part.thresholds, DEFAULT_THRESHOLD))
    hits, likeliest_hits = outcome_of(part).columns, outcome_of(untuned).columns
    for name, column in part.columns.items():
        labels = part.labels[:, column.span.column]
        if not (known := labels != UNKNOWN).any():
            continue
        taught = pack.labels[train, in_pack[column.attribute]]
        commonest = np.bincount(taught[taught != UNKNOWN], minlength=1).argmax()
        baseline = (labels == commonest)[known].mean()
        # A split that has only the commonest answer cannot show what the other values taught.
        is_untested = baseline == 1 and ((taught != UNKNOWN) & (taught != commonest)).any()
        table[name] = {
            "title": column.attribute or part.class_column,
            "acc": percent(hits[name][known].mean()),
            "baseline": percent(baseline),
            "learned": bool(is_untested or likeliest_hits[name][known].mean() > baseline),
        }
        negative = 0 if column.is_binary else commonest
        for prefix, codes, groups in (("", labels, units), ("train_", taught, train_units)):
            positives = groups[(codes != UNKNOWN) & (codes != negative)]
            table[name][f"{prefix}positives"] = len(positives)
            table[name][f"{prefix}positive_groups"] = len(np.unique(positives))
    return table
