"""Writing export.json."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core.files import write_json
from ..inference.manifest import DISTANCE, EXPORT_FILE, INPUT, PROBABILITIES, VERSION, Manifest
from ..inference.manifest import GRAPH_FILES as GRAPH_FILES
from ..inference.manifest import ONNX_FILE as ONNX_FILE
from ..inference.manifest import is_export as is_export
from ..inference.manifest import read_manifest as read_manifest
from .steps import input_steps


def write_manifest(folder: Path, manifest: Manifest) -> None:
    space, view = manifest.space, manifest.preprocessing
    about = {
        "format_version": VERSION,
        "format": manifest.format,
        "files": manifest.files,
        "int8": manifest.int8,
        "input": {
            "name": INPUT,
            "dtype": "uint8",
            "shape": manifest.input_shape,
            "channels": "RGB",
            "any_size": manifest.any_size,
            "steps": input_steps(manifest.pack, view, manifest.any_size),
            "pack": manifest.pack,
            "view": asdict(view),
        },
        "output": _outputs(manifest),
        "outputs": manifest.outputs,
        "labels": space.to_json(),
        "decisions": manifest.decisions.to_json(space),
    }
    write_json(folder / EXPORT_FILE, about)


def _outputs(manifest: Manifest) -> list[dict[str, Any]]:
    rule = (
        "One column for each name in outputs, with the temperature applied. A binary attribute is "
        "yes above its entry in decisions.thresholds; elsewhere the likeliest value wins. An "
        "answer's confidence is its probability, which for no is 1 less that of yes."
    )
    if manifest.decisions.triage.precision is not None:
        rule += (
            " Accept an answer whose confidence is at least its entry in decisions.accept (label "
            "for the class, else under attributes), and review the others. null accepts nothing."
        )
    outputs = [{"name": PROBABILITIES, "shape": [None, manifest.space.width], "rule": rule}]
    if manifest.rejects:
        rule = "Above decisions.reject.distance, reject the photo, whatever its confidences."
        outputs.append({"name": DISTANCE, "shape": [None], "rule": rule})
    return outputs
