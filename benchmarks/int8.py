"""An int8 export beside timm's model of the same shape, from pixels in memory to outputs."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contest import Measure, contest, figure_lines, line, ratios, spread, target_line
from benchmarks.model_rows import timm_has_bfloat16, timm_predictions
from benchmarks.photos import TABLE, lay_out
from benchmarks.processes import ask, run_python
from benchmarks.rows import Bench

# By title: the weights, timm's name for that network, and the side in pixels.
_MODELS = {
    "ResNet-18": ("timm/resnet18.a1_in1k", "resnet18", 64),
    "DINOv2-small": ("facebook/dinov2-small", "vit_small_patch14_dinov2", 98),
}
_BATCHES = {32: 1.3, 1: 2}  # the target over timm in bfloat16, by the images in a batch
_PHOTOS = 100  # speed does not depend on how well the head is trained


def int8(bench: Bench) -> list[str]:
    """Predictions from an int8 export, all cores"""
    photos, lines = lay_out(bench.photos[:_PHOTOS], bench.scratch / "photos"), []
    emulated = "" if timm_has_bfloat16(bench) else ", which this processor emulates"
    for title, (weights, name, side) in _MODELS.items():
        model = {"type": "auto", "pretrained": weights, "image_size": [side, side], "freeze": True}
        folder = _exported(bench, name, photos, model)
        for batch, least in _BATCHES.items():
            export = partial(ask, "on_oarlock", "export", side=side, batch=batch, seconds=2)
            contenders: dict[str, dict[str, Measure]] = {
                "int8 export": {"": partial(export, folder=folder / "int8")},
                "float export": {"": partial(export, folder=folder / "float")},
                "timm float32": timm_predictions(bench, name, side, False, batch),
                "timm bfloat16": timm_predictions(bench, name, side, True, batch),
            }
            outcomes = contest(contenders, bench.rounds)
            own, *others = (outcome.runs["rate"] for outcome in outcomes.values())
            to_export, to_float, to_half = (ratios(own, other) for other in others)
            lines += [
                line(f"*{title}, {side} px, batch {batch}*", ""),
                *figure_lines(outcomes, "rate", " images/s"),
                target_line("over the float export", to_export, "x", least=1.8),
                line("over timm float32", spread(to_float, "x")),
                target_line(f"over timm bfloat16{emulated}", to_half, "x", least=least),
            ]
    return lines


def _exported(bench: Bench, name: str, photos: Path, model: dict[str, Any]) -> Path:
    """A project that has trained a head, with its exports in int8/ and float/."""
    data = {"path": str(photos), "labels": TABLE}
    params = {"data": data, "model": model, "train": {"epochs": 2, "lr": 0.01, "device": "cpu"}}
    project = bench.prepared(name, params)
    project.stage("train", params)
    for out, options in (("int8", ["--int8", "--force"]), ("float", ["--format", "onnx"])):
        command = ["-m", "oarlock", "export", "artifacts/model", "--out", out, *options]
        run_python(command, project.folder)
    return project.folder
