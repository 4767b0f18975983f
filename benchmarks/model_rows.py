"""Comparisons of networks on a CPU: predictions, mobile networks, bfloat16 and many classes."""

from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks.answering import BATCH
from benchmarks.contest import Measure, contest, figure_lines, line, ratios
from benchmarks.contest import target_line as target
from benchmarks.photos import lay_out
from benchmarks.processes import ask
from benchmarks.rows import Bench
from trainer.core.threads import core_count

_LAYOUTS = {"channels-first": False, "channels-last": True}
_MOBILE = "mobilenetv3_small_100"
_SECONDS = 2


def predictions(bench: Bench) -> list[str]:
    """Predictions from a release, 32 images a batch, against timm in float32"""
    lines = []
    for kind, side, peer, least in (
        ("resnet18", 64, "resnet18", 1.2),
        (_MOBILE, 96, _MOBILE, 1),
        ("mobilenet_v3_small", 96, _MOBILE, 1),
    ):
        model = _release(bench, kind, side)
        own = partial(
            ask, "on_oarlock", "predict", model=model, side=side, batch=BATCH, seconds=_SECONDS
        )
        timm = timm_predictions(bench, peer, side, half=False)
        lines += _race(bench, f"{kind}, {side} px", own, timm, least)
    return lines


def mobile(bench: Bench) -> list[str]:
    """MobileNetV3-small training, 96 px, 32 images an update, against timm in float32"""
    return _training(bench, _MOBILE, "float32", least=0.7)


def bfloat16(bench: Bench) -> list[str]:
    """With cpu_dtype: bfloat16, against timm in bfloat16"""
    if not timm_has_bfloat16(bench):
        return [line("frozen features, and training", "not run: the processor lacks bfloat16")]
    model = _release(bench, "dinov2_small", 98)
    own = partial(ask, "on_oarlock", "features", model=model, side=98, seconds=_SECONDS)
    timm = timm_predictions(bench, "vit_small_patch14_dinov2", 98, half=True)
    features = _race(bench, "DINOv2-small features, 98 px", own, timm, 1)
    return features + _training(bench, "resnet18", "bfloat16", least=1.1)


def classes(bench: Bench) -> list[str]:
    """Training the small convnet on 10,000 images, at 1,000 classes and at 10,000"""
    contenders: dict[str, dict[str, Measure]] = {}
    for count in (1_000, 10_000):
        numbered = zip(range(10_000), cycle(bench.photos))
        named = (replace(photo, split="train", label=f"c{n % count}") for n, photo in numbered)
        photos = lay_out(named, bench.scratch / f"photos-{count}", long_side=40)
        params = bench.params(photos, {}, batch_size=64)
        project = bench.prepared(f"project-{count}", params)
        contenders[f"{count:,} classes"] = {"": partial(project.train_afresh, params)}
    outcomes = contest(contenders, -(-bench.rounds // 3))
    few, many = (outcome.runs["rate"] for outcome in outcomes.values())
    time = target("time an epoch", ratios(few, many), "x", most=10)
    return [*figure_lines(outcomes, "rate", " images/s"), time]


def _release(bench: Bench, kind: str, side: int) -> Path:
    """After one update, since speed does not depend on the weights."""
    photos = lay_out(bench.photos[:: len(bench.photos) // BATCH], bench.scratch / f"photos-{kind}")
    params = bench.params(photos, {"type": kind, "image_size": [side, side]}, epochs=1)
    project = bench.prepared(f"release-{kind}", params)
    project.stage("train", params)
    project.stage("evaluate", params)
    return project.folder / "artifacts" / "release"


def timm_has_bfloat16(bench: Bench) -> bool:
    return bool(ask("on_timm", "machine", bench.peers, gpu=False, threads=core_count())["bfloat16"])


def timm_predictions(
    bench: Bench, model: str, side: int, half: bool, batch: int = BATCH
) -> dict[str, Measure]:
    how = {"model": model, "side": side, "batch": batch, "half": half, "seconds": _SECONDS}
    return {
        name: partial(ask, "on_timm", "predict", bench.peers, channels_last=last, **how)
        for name, last in _LAYOUTS.items()
    }


def _training(bench: Bench, kind: str, dtype: str, least: float) -> list[str]:
    photos, cores = bench.training_photos(BATCH * 20), core_count()
    model = {"type": kind, "image_size": [96, 96]}
    params = bench.params(photos, model, device="cpu", cpu_dtype=dtype)
    own = partial(bench.prepared(kind, params).train_afresh, params)
    how = {"photos": photos, "model": kind, "gpu": False, "threads": cores, "seconds": 4}
    train = partial(ask, "on_timm", "train", bench.peers, half=dtype == "bfloat16", **how)
    timm: dict[str, Measure] = {
        f"{name}, workers {workers}": partial(train, channels_last=last, workers=workers)
        for name, last in _LAYOUTS.items()
        for workers in (0, max(1, cores // 2))
    }
    return _race(bench, f"{kind} training", own, timm, least)


def _race(
    bench: Bench, title: str, own: Measure, timm: dict[str, Measure], least: float
) -> list[str]:
    outcomes = contest({title: {"": own}, "timm": timm}, bench.rounds)
    ours, theirs = (outcome.runs["rate"] for outcome in outcomes.values())
    over = target("over timm", ratios(ours, theirs), "x", least)
    return [*figure_lines(outcomes, "rate", " images/s"), over]
