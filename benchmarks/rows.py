"""The speed benchmark's comparisons. Each gives lines of a table; docs/performance.md explains."""

import json
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.answering import BATCH, LEAST_AREA
from benchmarks.contest import (
    Figures,
    Measure,
    Outcome,
    contest,
    figure_lines,
    line,
    ratios,
    spread,
)
from benchmarks.contest import target_line as target
from benchmarks.photos import TABLE, Photo, lay_out
from benchmarks.processes import ROOT, Project, ask, run_python
from trainer.core.threads import core_count
from trainer.core.yaml12 import read_yaml
from trainer.models.pretrained.hub import fetch

_GFLOP_AN_IMAGE = 2.0  # ResNet-18 at 96 px by direct convolution, forward and backward
_RESNET = {"type": "resnet18", "image_size": [96, 96]}
_CROPS = {"resized_crop": LEAST_AREA, "flip": 0.5}
_EXTRAS = {"ema": 0.99, "clip_norm": 0.01}  # a limit so low that every update is clipped


@dataclass(frozen=True)
class Bench:
    photos: list[Photo]
    scratch: Path  # empty, and this row's own
    peers: str  # the Python that has timm
    gpu: bool
    amd: bool
    rounds: int

    def training_photos(self, count: int, long_side: int | None = None) -> Path:
        chosen = (replace(photo, split="train") for photo in islice(cycle(self.photos), count))
        return lay_out(chosen, self.scratch / f"photos-{count}", long_side)

    def params(self, photos: Path, model: dict[str, Any], **train: object) -> dict[str, Any]:
        """For training alone, with no val or test split."""
        data = {"path": str(photos), "labels": TABLE, "split": {"val": 0, "test": 0}}
        usual = {"epochs": 2, "batch_size": BATCH, "lr": 1e-3, "augment": _CROPS}
        usual |= {"device": "gpu" if self.gpu else "cpu"}
        usual |= {"optimizer": {"type": "AdamW", "args": {"weight_decay": 0.05}}}
        return {"data": data, "model": model, "train": usual | train}

    def prepared(self, name: str, params: dict[str, Any]) -> Project:
        project = Project(self.scratch / name)
        project.stage("prepare", params)
        return project


def resnet(bench: Bench) -> list[str]:
    """ResNet-18 training, 96 px, 32 images an update, all cores"""
    cores, half = core_count(), max(1, core_count() // 2)
    photos = bench.training_photos(BATCH * (300 if bench.gpu else 10))
    project = bench.prepared("project", bench.params(photos, _RESNET))
    counts = [n for n in (1, 2, 4, 8) if n == 1 or (n <= cores and not bench.gpu)]

    def oarlock(processes: int) -> Figures:
        shares = {"processes": processes, "batch_size": BATCH // processes}
        return project.train_afresh(bench.params(photos, _RESNET, **shares))

    def settings(measure: Callable[..., Figures]) -> dict[str, Measure]:
        work = partial(measure, photos=photos, gpu=bench.gpu, seconds=4)
        return {
            f"threads {threads}, workers {workers}": partial(work, threads=threads, workers=workers)
            for threads, workers in ((cores, 0), (cores, half), (half, half))
        }

    machine = ask("on_timm", "machine", bench.peers, gpu=bench.gpu, threads=cores)
    timm = partial(ask, "on_timm", "train", bench.peers, half=False, channels_last=True)
    contenders: dict[str, dict[str, Measure]] = {
        "Oarlock": {f"processes {count}": partial(oarlock, count) for count in counts},
        "timm float32": settings(partial(timm, channels_last=False)),
        "timm float32 channels-last": settings(timm),
        "plain Paddle": settings(partial(ask, "on_paddle", "train")),
    }
    if machine["bfloat16"]:  # emulated, one update can take tens of seconds
        contenders["timm bfloat16 channels-last"] = settings(partial(timm, half=True))
    limit = max(machine["gflops"], ask("on_oarlock", "machine", gpu=bench.gpu)["gflops"])
    return _resnet_lines(bench, contest(contenders, bench.rounds), limit)


def _resnet_lines(bench: Bench, outcomes: dict[str, Outcome], limit: float) -> list[str]:
    own, *others = (outcome.runs["rate"] for outcome in outcomes.values())
    to_timm, to_last, to_plain, *to_half = (ratios(own, other) for other in others)
    half = spread(to_half[0], "x") if to_half else "not run: this device lacks bfloat16"
    share = [100 * rate * _GFLOP_AN_IMAGE / limit for rate in own]
    return [
        *figure_lines(outcomes, "rate", " images/s"),
        target("over timm float32", to_timm, "x", least=1),
        target("over timm float32 channels-last", to_last, "x", least=1),
        target("over plain Paddle", to_plain, "x", least=6 if bench.amd and not bench.gpu else 1),
        line("over timm bfloat16 channels-last", half),
        line(f"share of the matrix-product limit, {limit:,.0f} GFLOP/s", spread(share, "%")),
    ]


def feed(bench: Bench) -> list[str]:
    """Input alone: resized crop and flip to 224 px, from 500 px JPEG originals"""
    photos = bench.training_photos(512, long_side=500)
    timm = partial(ask, "on_timm", "feed", bench.peers, photos=photos, seconds=2)
    contenders: dict[str, dict[str, Measure]] = {"timm, cores 1": {"": timm}}
    counts = (1, 2)[: core_count()]
    for kind in ("raw", "jpeg"):
        params = bench.params(photos, _RESNET)
        params["data"]["pack"] = {"format": kind}
        pack = bench.prepared(kind, params).folder / "artifacts" / "data"
        for cores in counts:
            measure = partial(ask, "on_oarlock", "feed", pack=pack, cores=cores, seconds=2)
            contenders[f"{kind} pack, cores {cores}"] = {"": measure}
    outcomes = contest(contenders, bench.rounds)
    rates = {name: outcome.runs["rate"] for name, outcome in outcomes.items()}
    lines = figure_lines(outcomes, "rate", " images/s")
    for kind, least in (("raw", 10), ("jpeg", 3.5)):
        one, two = rates[f"{kind} pack, cores 1"], rates.get(f"{kind} pack, cores 2")
        lines.append(target(f"{kind} over timm", ratios(one, rates["timm, cores 1"]), "x", least))
        if two:
            lines.append(target(f"{kind}, two cores over one", ratios(two, one), "x", 1.7))
    return lines


def loop(bench: Bench) -> list[str]:
    """The whole loop (loader, EMA, clipping, logs) against a bare ResNet-18 step"""
    photos = bench.training_photos(BATCH * (301 if bench.gpu else 61))
    return _overhead(bench, bench.params(photos, _RESNET, epochs=1, **_EXTRAS), most=5)


def host(bench: Bench) -> list[str]:
    """Host time an update, with ViT-B's number of tensors at trivial width"""
    model = {"type": "vit_base", "args": {"width": 8, "heads": 2}, "image_size": [32, 32]}
    train = _EXTRAS | {"epochs": 1, "batch_size": 2, "threads": 1}
    return _overhead(bench, bench.params(bench.training_photos(2 * 205), model, **train), most=25)


def _overhead(bench: Bench, params: dict[str, Any], most: float) -> list[str]:
    folder = bench.prepared("project", params).folder

    def measure() -> Figures:
        shutil.rmtree(folder / "runs", ignore_errors=True)
        return ask("on_oarlock", "overhead", project=folder)

    runs = contest({"Oarlock": {"": measure}}, bench.rounds)["Oarlock"].runs
    added = [share - 100 for share in ratios(runs["loop"], runs["bare"], 100)]
    return [
        line("a bare step", spread(runs["bare"], " ms")),
        line("an update of the loop", spread(runs["loop"], " ms")),
        target("added", added, "%", most=most),
    ]


def probe(bench: Bench) -> list[str]:
    """From photos to a test score, cold"""
    photos, project = lay_out(bench.photos, bench.scratch / "photos"), Project(bench.scratch / "p")
    first = read_yaml(ROOT / "recipes" / "probe.yaml")
    first["data"] |= {"path": str(photos), "labels": TABLE, "attributes": []}
    first["train"]["device"] = "gpu" if bench.gpu else "cpu"
    second = first | {"train": first["train"] | {"lr": first["train"]["lr"] / 2}}
    fetch(first["model"]["pretrained"], None)  # downloads are not timed
    ask("on_timm", "fetch", bench.peers)

    def scored(params: dict[str, Any], *stages: str) -> Figures:
        seconds = sum(project.stage(name, params).seconds for name in stages)
        scores = json.loads((project.folder / "metrics" / "eval.json").read_text())
        return {"seconds": seconds, "acc1": scores["test"]["acc1"]}

    def cold() -> Figures:
        shutil.rmtree(project.folder, ignore_errors=True)
        return scored(first, "prepare", "train", "evaluate")

    def timm() -> Figures:
        began, cores = time.perf_counter(), core_count()
        setting = {"threads": cores, "workers": min(8, cores) if bench.gpu else cores // 4}
        figures = ask("on_timm", "finetune", bench.peers, photos=photos, gpu=bench.gpu, **setting)
        return {"seconds": time.perf_counter() - began} | figures

    contenders: dict[str, dict[str, Measure]] = {
        "Oarlock, probe recipe": {"": cold},
        "the next experiment": {"": partial(scored, second, "train", "evaluate")},
        "timm, three epochs of ResNet-18": {"": timm},
    }
    outcomes = contest(contenders, -(-bench.rounds // 3))  # each round takes minutes
    own, again, peer = (outcome.runs for outcome in outcomes.values())
    return [
        *figure_lines(outcomes, "seconds", " s"),
        line("timm's acc1", spread(peer["acc1"])),
        target("Oarlock's acc1", own["acc1"], "", least=94),
        target("time over timm's", ratios(own["seconds"], peer["seconds"]), "x", most=1),
        target("next over first", ratios(again["seconds"], own["seconds"]), "x", most=0.25),
    ]


def scale(bench: Bench) -> list[str]:
    """Ten times the images, for the small convnet at 28 px"""
    contenders: dict[str, dict[str, Measure]] = {}
    for count, epochs in ((1_024, 21), (10_240, 3)):  # as much work, after a first epoch
        params = bench.params(bench.training_photos(count), {}, epochs=epochs, batch_size=64)
        project = bench.prepared(f"project-{count}", params)
        contenders[f"{count:,} images"] = {"": partial(project.train_afresh, params)}
    outcomes = contest(contenders, bench.rounds)
    few, many = (outcome.runs for outcome in outcomes.values())
    lines = figure_lines(outcomes, "rate", " images/s")
    lines.append(target("time an epoch", ratios(few["rate"], many["rate"], 10), "x", most=11))
    if all(few["memory"]):
        lines += figure_lines(outcomes, "memory", " MB")
        growth = ratios(many["memory"], few["memory"])
        lines.append(target("memory, apart from mapped files", growth, "x", most=1.1))
    return lines


def startup(bench: Bench) -> list[str]:
    """Answers that need no Paddle"""
    project = Project(bench.scratch / "project")
    project.write({"train": {"epochs": "many"}})

    def answered(status: int, *command: str) -> Figures:
        arguments = ["-m", *command]
        seconds = run_python(arguments, project.folder, status=status).seconds
        imports = run_python(["-X", "importtime", *arguments], project.folder, status=status).output
        return {"seconds": seconds, "paddle": len(re.findall(r"\| +paddle\b", imports))}

    contenders: dict[str, dict[str, Measure]] = {
        "oarlock --help": {"": partial(answered, 0, "oarlock", "--help")},
        "train refusing bad params": {"": partial(answered, 1, "stages.train")},
    }
    outcomes = contest(contenders, bench.rounds)
    imported = max(max(outcome.runs["paddle"]) for outcome in outcomes.values())
    verdict = f"none: {'MISSED' if imported else 'met'}"
    return [
        *figure_lines(outcomes, "seconds", " s"),
        line("modules of Paddle imported", f"{imported:.0f}", verdict),
    ]
