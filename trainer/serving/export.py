"""Writing a deployable model. It is made and checked in a draft, so a refusal writes nothing."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import UserError, listed
from ..core.files import atomic_file, read_versioned
from ..decisions.reject import TrainingFeatures
from ..models.store import load_network
from ..runtime.device import using
from . import graph
from .export_checks import check_against_model, check_any_size
from .manifest import (
    EXPORT_FILE,
    GRAPH_FILES,
    ONNX_FILE,
    VERSION,
    Manifest,
    read_manifest,
    write_manifest,
)
from .trial_images import Photos

Say = Callable[[str], None]


@dataclass(frozen=True)
class ExportOptions:
    format: str  # onnx or paddle
    any_size: bool = False
    int8: bool = False
    force: bool = False  # keep an int8 model that is clearly worse


@using("cpu")
def export_model(model: Path, out: Path, options: ExportOptions, photos: Photos, say: Say) -> None:
    _check_free(out)
    manifest = replace(read_manifest(model), format=options.format)
    if options.format == "onnx":
        graph.require_onnx()
    if options.int8:
        from .int8 import int8_data, to_int8

        data = int8_data(model, manifest, say)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        manifest = _write_float(model, manifest, draft)
        difference = check_against_model(model, draft, photos.sources)
        say(
            f"Checked on {len(photos.sources)} of the images in {photos.place}: "
            f"{'before int8, ' if options.int8 else ''}probabilities are within {difference:.1e} "
            "of the trained model's."
        )
        if options.int8:
            manifest = to_int8(draft / ONNX_FILE, manifest, data, options.force, say)
        if options.any_size:
            manifest = _to_any_size(draft / ONNX_FILE, manifest, photos, say)
        _publish(draft, manifest, out)


def _check_free(out: Path) -> None:
    """Only an earlier export is replaced."""
    if (out / EXPORT_FILE).exists():
        read_versioned(out / EXPORT_FILE, "model export", VERSION)
    elif taken := [name for name in GRAPH_FILES if (out / name).exists()]:
        raise UserError(f"{out} has {listed(taken)}, not written by export. Choose another --out.")


def _write_float(model: Path, manifest: Manifest, draft: Path) -> Manifest:
    _, network = load_network(model)
    training = TrainingFeatures.read(model, network.last_width) if manifest.rejects else None
    deployed = graph.Deployed(manifest, network, training)
    if manifest.format == "onnx":
        graph.write_onnx(deployed, draft)
    else:
        graph.write_paddle(deployed, draft)
    manifest = replace(manifest, files=tuple(sorted(file.name for file in draft.iterdir())))
    write_manifest(draft, manifest)
    return manifest


def _to_any_size(file: Path, manifest: Manifest, photos: Photos, say: Say) -> Manifest:
    import onnx

    from .any_size import resizer, with_resizer

    fixed, front = file.read_bytes(), resizer(manifest.pack, manifest.preprocessing, graph.OPSET)
    whole = with_resizer(onnx.load_from_string(fixed), front).SerializeToString()
    same = check_any_size(manifest, front.SerializeToString(), fixed, whole, photos.sources)
    say(f"Resized in the graph, {same} of those {len(photos.sources)} get the same answers.")
    if manifest.pack["format"] == "jpeg":
        say(
            "Training saw its photos through the pack's JPEG, which no graph can repeat, so close "
            "answers may differ. With data.pack.format raw they do not."
        )
    file.write_bytes(whole)
    return replace(manifest, any_size=True)


def _publish(draft: Path, manifest: Manifest, out: Path) -> None:
    """An earlier export.json first stops naming files, so it never describes the new graph."""
    if (out / EXPORT_FILE).exists():
        write_manifest(out, replace(manifest, files=()))
    for name in manifest.files:
        with atomic_file(out / name) as target:
            shutil.copyfile(draft / name, target)
    for name in set(GRAPH_FILES) - set(manifest.files):  # an earlier export's, which no longer fit
        (out / name).unlink(missing_ok=True)
    write_manifest(out, manifest)
