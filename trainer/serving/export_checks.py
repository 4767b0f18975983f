"""Trying an export, from photo files to answers, and refusing one that disagrees."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ..core.errors import UserError
from .inputs import Source, model_input, packed_pixels
from .manifest import INPUT, Manifest, read_manifest
from .prediction import decide
from .runners import Outputs, Runner, onnx_runner, onnx_session, open_runner
from .steps import LONGEST_SIDE

TOLERANCE = 1e-4  # of a probability
_DISTANCE_TOLERANCE = 1e-3  # relative
# On average. Single pixels at a sharp edge may differ more: Pillow 13 takes its two passes in the
# other order for a photo over twice as tall as wide.
_GREY_LEVELS = 0.5
_LARGE = 7  # times the pack's short side: from six, Pillow averages blocks first


def check_against_model(model: Path, export: Path, photos: Sequence[Source]) -> float:
    """Each folder is opened as `Predictor` opens it. Gives the largest change of a probability."""
    outputs = []
    for folder in (model, export):
        manifest = read_manifest(folder)
        images = np.stack([model_input(manifest, photo) for photo in photos])
        outputs.append(_in_two_batches(open_runner(folder, manifest, "cpu"), images))
    return _require_same(
        outputs[0], outputs[1], f"The {manifest.format} export", "Try the other --format."
    )


def _in_two_batches(run: Runner, images: np.ndarray) -> Outputs:
    """Batches of two sizes show that the batch dimension is free."""
    images = images if len(images) > 2 else np.concatenate([images] * 3)
    return Outputs.joined([run(images[:1]), run(images[1:])])


def _require_same(wanted: Outputs, got: Outputs, what: str, mend: str) -> float:
    difference = float(np.abs(got.probabilities - wanted.probabilities).max())
    if not difference <= TOLERANCE:
        fault = f"probabilities differ by up to {difference:.2g}, and {TOLERANCE:g} is allowed"
    elif wanted.distances is not None and (
        got.distances is None
        or not np.allclose(got.distances, wanted.distances, _DISTANCE_TOLERANCE, 0.05)
    ):
        fault = "the distances by which it rejects differ"
    else:
        return difference
    raise UserError(
        f"{what} disagrees with the trained model: {fault}. Nothing was written. {mend}"
    )


def check_any_size(
    manifest: Manifest, resizer: bytes, fixed: bytes, whole: bytes, photos: Sequence[Source]
) -> int:
    """`whole` is `resizer`, then `fixed`. Gives how many photos get the answers of `fixed`."""
    resize, run_fixed, run_whole = onnx_session(resizer), onnx_runner(fixed), onnx_runner(whole)
    lossless = replace(manifest, pack={**manifest.pack, "format": "raw"})
    unshrunk, mend = {**lossless.pack, "size": LONGEST_SIDE}, "Export without --any-size."

    def checked(pixels: np.ndarray) -> Outputs:
        [resized] = resize.run(None, {INPUT: pixels[None]})
        levels = np.abs(resized[0].astype(int) - model_input(lossless, pixels)).mean()
        if levels > _GREY_LEVELS:
            raise UserError(
                f"The graph resizes a photo of {pixels.shape[1]} by {pixels.shape[0]} pixels "
                f"{levels:.1f} grey levels away from Oarlock. Nothing was written. {mend}"
            )
        outputs = run_whole(pixels[None])
        _require_same(run_fixed(resized), outputs, "The --any-size graph", mend)
        return outputs

    side = min(_LARGE * manifest.pack["size"], 2000)  # the project's own photos may all be small
    first = Image.fromarray(packed_pixels(lossless.pack, photos[0]))
    checked(np.array(first.resize((side * 4 // 3, side), Image.Resampling.NEAREST)))
    same = 0
    for photo in photos:
        both = (
            checked(packed_pixels(unshrunk, photo)),
            run_fixed(model_input(manifest, photo)[None]),
        )
        one, other = decide(manifest.space, manifest.decisions, [None] * 2, Outputs.joined([*both]))
        same += (one.label, one.values) == (other.label, other.values)
    return same
