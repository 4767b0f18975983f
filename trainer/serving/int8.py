"""An int8 export: calibrated on train. Val chooses its float layers, its scores and thresholds."""

import time
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.console import printable, track
from ..core.errors import UserError, listed
from ..core.labels import UNKNOWN
from ..core.paths import DATA
from ..data.loader import plain_images
from ..data.pack import Pack
from ..inference.load import onnx_runner
from ..inference.loop import chunks
from ..inference.manifest import Manifest
from ..inference.model import Model, Outputs
from ..metrics.answers import answers_of
from ..metrics.arrays import spread
from ..metrics.eval_prediction import outcome_of
from ..metrics.intervals import differences
from ..metrics.predictions import Predictions
from ..metrics.scores import GATED
from ..models.model_folder import read_trained_on
from .inputs import project_pack
from .quantize import Quantizer

_CALIBRATION_IMAGES, _BATCH = 128, 8
_RANKING_IMAGES, _CHOOSING_IMAGES = 32, 512  # of val, at most
_MOST_CHANGED = 0.01  # of any column's answers on val, so that new photos stay within twice that
_RESAMPLES = 2000
_ROW = "  {:<28}{:8.2f}{:8.2f}  {}"  # a measure, its values in float and in int8, and the change
_MOST_LOSS = 3.0  # points. A small val cannot prove even a large loss, so one that it shows counts


def int8_data(model: Model) -> tuple[Pack, np.ndarray]:
    """The pack of the model's project, and the rows of val to score on."""
    pack, manifest = project_pack(model.folder), model.manifest
    hint = "Run it in the project that trained the model, after `dvc repro` or `dvc pull`."
    if pack is None:
        raise UserError(f"--int8 needs train and val, and there is no {DATA}.", hint=hint)
    if pack.space != manifest.space or pack.settings != manifest.pack:
        fault = f"{pack.folder} has other labels or another data.pack"
        raise UserError(f"--int8 needs the data of {model.folder}, and {fault}.", hint=hint)
    val = pack.rows("val")
    # The split may have changed since training, and a learnt image would flatter the thresholds.
    trained = read_trained_on(model.folder)
    if trained is not None and (learnt := np.isin(pack.image_digests[val], trained)).any():
        print(f"Left out of val, as the model was trained on them: {learnt.sum():,} images.")
        val = val[~learnt]
    if not (pack.labels[val] != UNKNOWN).any():
        fault = "--int8 is scored on val, which has no labelled image that is new to the model."
        raise UserError(fault, hint="Raise data.split.val, and run `dvc repro`.")
    return pack, val


def to_int8(file: Path, manifest: Manifest, pack: Pack, rows: np.ndarray, force: bool) -> Manifest:
    """Replace the float model in `file`, and give the manifest that goes with the new one."""
    space, decisions, transform = manifest.space, manifest.decisions, manifest.preprocessing

    def batches(among: np.ndarray, most: int) -> list[np.ndarray]:
        parts = chunks(np.array(spread(among, most)), _BATCH)
        return [plain_images(pack, transform, part) for part in parts]

    train = batches(pack.rows("train"), _CALIBRATION_IMAGES)
    print(f"Quantising, calibrated on {sum(map(len, train))} images of train.")
    quantizer = Quantizer(file, train)
    ranked = _by_sensitivity(quantizer, batches(rows, _RANKING_IMAGES))
    val = batches(rows, _CHOOSING_IMAGES)
    wanted = _probabilities(file, val)

    def keeping(count: int) -> bytes:
        return quantizer.corrected(quantizer.sizes.keys() - ranked[:count])

    def agrees(count: int) -> bool:
        return max(_changed(manifest, wanted, _probabilities(keeping(count), val))) <= _MOST_CHANGED

    small = keeping(count := bisect_left(range(len(ranked)), True, key=agrees))
    print(f"Kept in float: the {count} most sensitive of {len(quantizer.sizes)} layers.")
    runs: list[list[Outputs]] = [[], []]
    runners, parts, seconds = (onnx_runner(file), onnx_runner(small)), chunks(rows, _BATCH), []
    for part in track(parts, "Scoring val", len(parts)):
        images = plain_images(pack, transform, part)
        for run, own in zip(runners, runs, strict=True):  # they take turns, for a fair timing
            start = time.perf_counter()
            own.append(run(images))
            seconds.append((time.perf_counter() - start) / len(part))
    outputs = list(map(Outputs.joined, runs))
    if not outputs[1].fit(manifest):
        raise UserError("The int8 model's outputs are not numbers. Export without --int8.")
    sizes = file.stat().st_size / 1e6, len(small) / 1e6
    times = 1000 * np.median(np.reshape(seconds, (-1, 2)), axis=0)
    print(f"{f'On val, {len(rows):,} images':<30}{'float':>8}{'int8':>8}")
    print(_ROW.format("size, MB", *sizes, f"{sizes[1] / sizes[0]:.0%} of the size"))
    print(_ROW.format("ms a photo", *times, f"{times[0] / times[1]:.2f} times the speed"))

    both = [decisions.finished(space, one.probabilities) for one in outputs]
    _, counted = _changed(manifest, *both)
    print(f"  In each column, at least {1 - counted:.1%} of the answers are the float model's.")
    if losses := _losses(manifest, pack, rows, both):
        worse = f"int8 is clearly worse on val in {listed(losses)}"
        if not force:
            hint = "Export without --int8, or add --force to take the loss."
            raise UserError(f"{worse}. Nothing was written.", hint=hint)
        print(f"{worse}; --force keeps it.")
    file.write_bytes(small)
    answers = answers_of(space, both[1], decisions.thresholds)
    triage, notes = decisions.triage.fitted(
        space, answers, pack.labels[rows], outputs[1].distances, pack.index["group"][rows]
    )
    for note in notes:
        print(printable(note))
    return replace(manifest, int8=True, decisions=replace(decisions, triage=triage))


def _probabilities(model: Path | bytes, batches: list[np.ndarray]) -> np.ndarray:
    return Outputs.joined(list(map(onnx_runner(model), batches))).probabilities


def _by_sensitivity(quantizer: Quantizer, batches: list[np.ndarray]) -> list[str]:
    """The layers that may stay in float, by how far each alone moves the logits in 8 bits.

    They hold at most half of the weights, so that the file still shrinks.
    """
    wanted, errors = quantizer.logits([], batches), {}
    for name in track(quantizer.sizes, "Trying each layer", len(quantizer.sizes)):
        errors[name] = (quantizer.logits([name], batches) - wanted).var(axis=0).sum()
    ranked, room = [], sum(quantizer.sizes.values()) / 2
    for name in sorted(errors, key=lambda name: -errors[name]):
        if quantizer.sizes[name] <= room:
            ranked.append(name)
            room -= quantizer.sizes[name]
    return ranked


def _changed(manifest: Manifest, before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The share of answers that differ in the worst column: as expected, and as counted.

    The first is the mean total variation between probabilities. It is about the share that would
    change on new photos, and a small val gives it far more steadily than a count.
    """
    space, moved = manifest.space, np.abs(after - before).mean(axis=0)
    expected = [moved[span.start] for span in space.binary]
    expected += [moved[s.start : s.stop].sum() / 2 for s in space.class_spans + space.many_valued]
    old, new = (answers_of(space, one, manifest.decisions.thresholds) for one in (before, after))
    return float(max(expected)), float((old.values != new.values).mean(axis=0).max())


def _losses(
    manifest: Manifest, pack: Pack, rows: np.ndarray, probabilities: list[np.ndarray]
) -> list[str]:
    """Prints each score's change. Gives the main scores with a sure loss, or a large one."""
    groups, thresholds = pack.index["group"][rows], manifest.decisions.thresholds
    val = manifest.space, [pack.names[row] for row in rows], groups, pack.labels[rows]
    before, after = (
        outcome_of(Predictions.of(*val, [one], thresholds, class_column=pack.label_column))
        for one in probabilities
    )
    losses = []
    for name, change in differences([before], [after], groups, _RESAMPLES).items():
        interval = f"(95%: {change.low:+.2f} to {change.high:+.2f})"
        print(_ROW.format(name, change.a, change.b, f"{change.diff:+.2f} {interval}"))
        if name in GATED and (change.high < 0 or change.diff < -_MOST_LOSS):
            losses.append(name)
    return losses
