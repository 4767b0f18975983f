"""An int8 export: calibrated on train, and scored and given thresholds on val."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.console import track
from ..core.errors import UserError, listed
from ..core.labels import UNKNOWN
from ..data.loader import plain_images
from ..inference.loop import chunks
from ..intervals.bootstrap import clusters_of, draw, interval
from ..models.card import read_trained_on
from ..pack.reader import Pack
from ..scoring.answers import answers_of
from ..scoring.brief import Brief
from ..scoring.columns import column_hits
from ..scoring.headline import GATED, every_score
from ..scoring.outcome import judge
from .manifest import Manifest
from .quantize import quantized
from .runners import Outputs, Runner, onnx_runner
from .trial_images import project_pack, spread

_CALIBRATION_IMAGES, _BATCH = 128, 8
_RESAMPLES = 2000
_MEND = "Run it in the project that trained the model, after `dvc repro` or `dvc pull`."


@dataclass(frozen=True)
class Int8Data:
    pack: Pack
    val: np.ndarray  # rows of the pack


def int8_data(model: Path, manifest: Manifest, say: Callable[[str], None]) -> Int8Data:
    pack = project_pack(model)
    if pack is None:
        raise UserError(f"--int8 needs train and val, and there is no artifacts/data. {_MEND}")
    if pack.space != manifest.space or pack.settings != manifest.pack:
        raise UserError(
            f"--int8 needs the data of {model}, and {pack.folder} has other labels or another "
            f"data.pack. {_MEND}"
        )
    val = pack.rows("val")
    # The split may have changed since training, and a learnt image would flatter the thresholds.
    if (trained := read_trained_on(model)) is not None:
        learnt = np.isin(pack.image_digests[val], trained)
        if learnt.any():
            say(f"Left out of val, as the model was trained on them: {learnt.sum():,} images.")
        val = val[~learnt]
    if not (pack.labels[val] != UNKNOWN).any():
        raise UserError(
            "--int8 is scored on val, which has no labelled image that is new to the model. Raise "
            "data.split.val, and run `dvc repro`."
        )
    return Int8Data(pack, val)


def to_int8(
    file: Path, manifest: Manifest, data: Int8Data, force: bool, say: Callable[[str], None]
) -> Manifest:
    """Replace the float model in `file`, and give the manifest that goes with the new one."""
    pack, rows, view = data.pack, data.val, manifest.preprocessing
    chosen = np.array(spread(pack.rows("train").tolist(), _CALIBRATION_IMAGES))
    say(f"Quantising, calibrated on {len(chosen)} images of train.")
    small = quantized(file, [plain_images(pack, view, part) for part in chunks(chosen, _BATCH)])
    outputs, seconds = _run_both([onnx_runner(file), onnx_runner(small)], manifest, data)
    if not outputs[1].fit(manifest):
        raise UserError("The int8 model's outputs are not numbers. Export without --int8.")
    sizes, each = (file.stat().st_size / 1e6, len(small) / 1e6), 1000 * seconds
    say(f"{f'On val, {len(rows):,} images':<30}{'float':>8}{'int8':>8}")
    say(f"  {'size, MB':<28}{sizes[0]:8.1f}{sizes[1]:8.1f}  {sizes[1] / sizes[0]:.0%} of the size")
    say(
        f"  {'ms a photo':<28}{each[0]:8.2f}{each[1]:8.2f}  {each[0] / each[1]:.2f} times the speed"
    )

    space, decisions = manifest.space, manifest.decisions
    both = [decisions.finished(space, one.probabilities) for one in outputs]
    if losses := _clear_losses(manifest, data, both, say):
        if not force:
            raise UserError(
                f"int8 is clearly worse on val in {listed(losses)}. Nothing was written. Export "
                "without --int8, or add --force to take the loss."
            )
        say(f"int8 is clearly worse on val in {listed(losses)}; --force keeps it.")
    file.write_bytes(small)
    answers = answers_of(space, both[1], decisions.thresholds)
    triage, notes = decisions.triage.fitted(space, answers, pack.labels[rows], outputs[1].distances)
    if triage.is_set:
        say("The thresholds to accept and reject by are fitted anew, on int8's answers.")
    for note in notes:
        say(note)
    return replace(manifest, int8=True, decisions=replace(decisions, triage=triage))


def _run_both(
    runners: list[Runner], manifest: Manifest, data: Int8Data
) -> tuple[list[Outputs], np.ndarray]:
    """Each one's outputs on val, and its median seconds a photo. They take turns, for fairness."""
    parts = chunks(data.val, _BATCH)
    outputs: list[list[Outputs]] = [[] for _ in runners]
    seconds: list[list[float]] = [[] for _ in runners]
    for rows in track(parts, "Scoring val", len(parts)):
        images = plain_images(data.pack, manifest.preprocessing, rows)
        for number, run in enumerate(runners):
            start = time.perf_counter()
            outputs[number].append(run(images))
            seconds[number].append((time.perf_counter() - start) / len(rows))
    return [Outputs.joined(own) for own in outputs], np.median(seconds, axis=1)


def _clear_losses(
    manifest: Manifest, data: Int8Data, probabilities: list[np.ndarray], say: Callable[[str], None]
) -> list[str]:
    """Says each score's change. Gives the main scores whose whole interval is below 0."""
    pack, rows, thresholds = data.pack, data.val, manifest.decisions.thresholds
    space, labels = manifest.space, pack.labels[rows]
    outcomes = [
        replace(
            judge(space, labels, one, thresholds),
            columns=column_hits(space, pack.label_column, labels, Brief.of(space, [one])),
        )
        for one in probabilities
    ]
    before, after = map(every_score, outcomes)
    drawn = draw(outcomes, clusters_of(pack.index["group"][rows]), _RESAMPLES, 0)
    losses = []
    for name in before:
        ends = interval(drawn[1][name] - drawn[0][name])
        say(
            f"  {name:<28}{before[name]:8.2f}{after[name]:8.2f}  {after[name] - before[name]:+.2f} "
            f"(95%: {ends['low']:+.2f} to {ends['high']:+.2f})"
        )
        if name in GATED and ends["high"] < 0:
            losses.append(name)
    return losses
