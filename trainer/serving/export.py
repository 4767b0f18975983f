"""Writing a deployable model. It is made and checked in a draft, so a refusal writes nothing."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from ..core.console import printable
from ..core.errors import UserError, listed
from ..core.files import atomic_folder, read_versioned, scratch_folder
from ..core.paths import ROOT
from ..inference.drift import DRIFT_FILE
from ..inference.load import load_model, onnx_runner
from ..inference.manifest import EXPORT_FILE, GRAPH_FILES, ONNX_FILE, VERSION, is_export
from ..inference.model import Outputs, Runner, Source
from ..metrics.arrays import spread
from ..runtime.device import using
from . import graph
from .container import write_container_files
from .export_json import write_manifest
from .inputs import find_images, project_pack

TOLERANCE = 1e-4  # of a probability
_DISTANCE_TOLERANCE = 1e-3  # relative
_TRIAL_IMAGES = 16
_SAMPLE = ROOT / "data/sample/labels.parquet"


@using("cpu")
def export_model(
    folder: Path,
    out: Path,
    kind: str,
    images: Sequence[str],
    any_size: bool,
    int8: bool,
    force: bool,
    float_input: bool,
) -> None:
    """`kind` is onnx or paddle, and `images` are the paths to check the export on, if any."""
    earlier = _earlier_files(out)
    if kind == "onnx":
        graph.require_onnx()
        from .any_size import add_float_input, add_resizer
        from .int8 import int8_data, to_int8
    model = load_model(folder, exports=False, fast_layers=False)
    if postprocess := model.manifest.decisions.postprocess:
        raise UserError(
            f"{postprocess.name} is Python, so a graph would answer without it.",
            key="evaluate.postprocess",
            hint=f"Ship {folder} with plugins/, or set it to null and run `dvc repro`.",
        )
    if int8:
        pack, val = int8_data(model)
    place, photos = _trial_photos(folder, images)
    pixels = np.stack([model.preprocess(photo) for photo in photos])
    wanted = _tried(model.outputs, pixels)
    with _replacing(out) as draft:
        write = graph.write_onnx if kind == "onnx" else graph.write_paddle
        write(graph.Deployed(model), draft)
        files = tuple(sorted(file.name for file in draft.iterdir()))
        width = model.network.last_width
        manifest = replace(model.manifest, format=kind, files=files, feature_width=width)
        write_manifest(draft, manifest)
        difference = _require_same(wanted, _tried(load_model(draft).run, pixels))
        print(
            f"Checked on {len(photos)} of the images in {printable(place)}: "
            f"{'before int8, ' if int8 else ''}probabilities are within {difference:.1e} "
            "of the trained model's."
        )
        if int8:
            manifest = to_int8(draft / ONNX_FILE, manifest, pack, val, force)
        if any_size:
            add_resizer(draft / ONNX_FILE, manifest, photos)
        if float_input:
            before = _tried(onnx_runner(draft / ONNX_FILE), pixels)
            add_float_input(draft / ONNX_FILE, manifest.preprocessing)
            _require_same(before, _tried(onnx_runner(draft / ONNX_FILE), pixels))
        if (folder / DRIFT_FILE).is_file() and not int8:  # whose features are no longer val's
            shutil.copyfile(folder / DRIFT_FILE, draft / DRIFT_FILE)
        write_manifest(draft, replace(manifest, any_size=any_size, float_input=float_input))
        made = sorted(file.name for file in draft.iterdir())
    for name in earlier.difference(made):
        (out / name).unlink(missing_ok=True)
    if theirs := write_container_files(out, kind, made):
        print(f"Left as they are, since export did not write them: {listed(theirs)}.")
    print(printable(f"Wrote {out}, with a Dockerfile that serves it. No image was built."))


def _trial_photos(model: Path, paths: Sequence[str]) -> tuple[str, Sequence[Source]]:
    """Where the real photos to check an export on come from, and the photos."""
    if paths:
        return ", ".join(paths), spread(find_images(paths).images, _TRIAL_IMAGES)
    if pack := project_pack(model):
        rows = spread(range(len(pack.index)), _TRIAL_IMAGES)
        return str(pack.folder), [pack.image(row) for row in rows]
    if not _SAMPLE.is_file():
        raise UserError("The export must be checked on real images. Name some with --images PATH.")
    cells = spread(pq.read_table(_SAMPLE, columns=["image"])["image"].to_pylist(), _TRIAL_IMAGES)
    return "Oarlock's sample", [c["bytes"] if isinstance(c, dict) else c for c in cells]


def _earlier_files(out: Path) -> set[str]:
    """Those of an earlier export. A graph that its export.json does not name is the user's own."""
    file, present = out / EXPORT_FILE, {name for name in GRAPH_FILES if (out / name).exists()}
    about = read_versioned(file, "model export", VERSION) if file.exists() else {}
    if own := [name for name in sorted(present) if name not in (about.get("files") or ())]:
        raise UserError(f"{out} has {listed(own)}, not written by export. Choose another --out.")
    return present | {DRIFT_FILE} if is_export(out) else present


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    """Yield a folder on the disk of `out`, whose files move there once they are all whole.

    `out` itself is not swapped: it may hold the user's own files, or be a mount point.
    """
    home = next(folder for folder in (out, *out.parents) if folder.is_dir())
    try:
        with scratch_folder(home) as scratch:
            with atomic_folder(scratch / "export") as draft:
                yield draft
            out.mkdir(parents=True, exist_ok=True)
            # The checksums go first, so that a mix of two exports never opens.
            made = sorted((scratch / "export").iterdir(), key=lambda file: file.suffix != ".sha256")
            for file in made:
                file.replace(out / file.name)
    except OSError as error:
        if error.filename == str(home / "oarlock"):  # as `scratch_folder` names itself
            error.filename = str(out)
        raise


def _tried(run: Runner, images: np.ndarray) -> Outputs:
    """Batches of two sizes show that the batch dimension is free."""
    images = images if len(images) > 2 else np.concatenate([images] * 3)
    return Outputs.joined([run(images[:1]), run(images[1:])])


def _require_same(wanted: Outputs, got: Outputs) -> float:
    """Gives the largest change of a probability."""
    features, own = np.asarray(wanted.features), np.asarray(got.features)
    difference = float(np.abs(got.probabilities - wanted.probabilities).max())
    if not difference <= TOLERANCE:
        fault = f"probabilities differ by up to {difference:.2g}, and {TOLERANCE:g} is allowed"
    elif wanted.distances is not None and not np.allclose(
        np.asarray(got.distances), wanted.distances, _DISTANCE_TOLERANCE, 0.05
    ):
        fault = "the distances by which it rejects differ"
    elif not np.linalg.norm(own - features) <= _DISTANCE_TOLERANCE * np.linalg.norm(features):
        fault = "the features differ"
    else:
        return difference
    hint = "Nothing was written. Try the other --format."
    raise UserError(f"The export disagrees with the trained model: {fault}.", hint=hint)
