"""The speed benchmark's comparisons. Each gives lines of a table; docs/performance.md explains."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

from benchmarks.answering import BATCH, LEAST_AREA
from benchmarks.contest import Contenders, Figures, Measure, comparison, contest, line, ratios
from benchmarks.photos import TABLE, Photo, lay_out, phone_photos
from benchmarks.processes import Project, ask, run_python
from trainer.core import paths
from trainer.core.process import core_count
from trainer.models.model_folder import WEIGHTS_FILE

_GFLOP_AN_IMAGE = 2.0  # ResNet-18 at 96 px by direct convolution, forward and backward
_EXTRAS = {"ema": 0.99, "clip_norm": 0.01}  # a limit so low that every update is clipped
_LAYOUTS = {"channels-first": False, "channels-last": True}
_MOBILE, _DINO = "mobilenetv3_small_100", "vit_small_patch14_dinov2"  # timm's names
_BACKBONES = (
    "lcnet_100 mobilenetv3_small_100 mobilenetv3_large_100 efficientnet_b0 resnet18 resnet50 "
    "convnext_tiny swin_tiny dinov2_small dinov2_registers_small vit_base dinov2_base"
)
_oarlock = partial(ask, "on_oarlock")


@dataclass(frozen=True)
class Bench:
    photos: list[Photo]
    scratch: Path  # empty, and this row's own
    peers: str  # the Python that has timm
    gpu: bool
    rounds: int

    def copies(self, count: int, long_side: int | None = None) -> Path:
        folder = self.scratch / f"photos-{count}"
        chosen = islice(cycle(self.photos), count)
        return folder if folder.exists() else lay_out(chosen, folder, long_side)

    def params(self, photos: Path, kind: str, side: int, **train: object) -> dict[str, Any]:
        """For training alone, with no val or test split."""
        data = {"path": str(photos), "labels": TABLE, "split": {"val": 0, "test": 0}}
        usual: dict[str, Any] = {"epochs": 2, "batch_size": BATCH, "lr": 1e-3}
        usual |= {"augment": {"resized_crop": LEAST_AREA, "flip": 0.5}}
        usual |= {"device": "gpu" if self.gpu else "cpu"}
        usual |= {"optimizer": {"type": "AdamW", "args": {"weight_decay": 0.05}}}
        model = {"type": kind, "image_size": [side, side]}
        return {"data": data, "model": model, "train": usual | train}

    def prepared(self, name: str, params: dict[str, Any]) -> Project:
        project = Project(self.scratch / name)
        project.stage("prepare", params)
        return project

    def model(self, kind: str, side: int) -> Path:
        """After one update, since speed does not depend on the weights."""
        params = self.params(self.copies(BATCH), kind, side, epochs=1)
        project = self.prepared(f"{kind}-{side}", params)
        project.stage("train", params)
        return project.folder / paths.MODEL

    def timm(self, task: str, **arguments: object) -> Figures:
        return ask("on_timm", task, self.peers, **arguments)

    def timm_predictions(self, **how: object) -> dict[str, Measure]:
        predict = partial(self.timm, "predict", seconds=2, **{"batch": BATCH} | how)
        return {name: partial(predict, channels_last=last) for name, last in _LAYOUTS.items()}

    def race(self, contenders: Contenders, unit: str = " images/s") -> list[str]:
        return comparison(contest(contenders, self.rounds), unit=unit)


def resnet(bench: Bench) -> Iterator[str]:
    """ResNet-18 training, 96 px, 32 images an update, all cores"""
    cores, half = core_count(), max(1, core_count() // 2)
    photos = bench.copies(BATCH * (300 if bench.gpu else 10))
    project = bench.prepared("project", bench.params(photos, "resnet18", 96))
    counts = [n for n in (1, 2, 4, 8) if n == 1 or (n <= cores and not bench.gpu)]

    def oarlock(processes: int) -> Figures:
        train = {"processes": processes, "batch_size": BATCH // processes}
        return project.train_afresh(bench.params(photos, "resnet18", 96, **train))

    def settings(measure: Callable[..., Figures]) -> dict[str, Measure]:
        work = partial(measure, photos=photos, gpu=bench.gpu, seconds=4)
        return {
            f"threads {threads}, workers {workers}": partial(work, threads=threads, workers=workers)
            for threads, workers in ((cores, 0), (cores, half), (half, half))
        }

    machine = bench.timm("machine", gpu=bench.gpu, threads=cores)
    timm = partial(bench.timm, "train", model="resnet18", half=False, channels_last=True)
    contenders: dict[str, dict[str, Measure]] = {
        "Oarlock": {f"processes {count}": partial(oarlock, count) for count in counts},
        "timm float32": settings(partial(timm, channels_last=False)),
        "timm float32 channels-last": settings(timm),
        "plain Paddle": settings(partial(ask, "on_paddle", "train")),
    }
    if machine["bfloat16"]:  # emulated, one update can take tens of seconds
        contenders["timm bfloat16 channels-last"] = settings(partial(timm, half=True))
    limit = max(machine["gflops"], _oarlock("machine", gpu=bench.gpu)["gflops"])
    runs = contest(contenders, bench.rounds)
    yield from comparison(runs)
    used = [100 * rate * _GFLOP_AN_IMAGE / limit for rate in next(iter(runs.values()))["rate"]]
    yield line(f"of the matrix-product limit, {limit:,.0f} GFLOP/s", used, "%")


def mobile(bench: Bench) -> list[str]:
    """MobileNetV3-small training, 96 px, 32 images an update, against timm in float32"""
    return _training(bench, _MOBILE, "float32")


def bfloat16(bench: Bench) -> list[str]:
    """With cpu_dtype: bfloat16, against timm in bfloat16"""
    if not bench.timm("machine", gpu=False, threads=core_count())["bfloat16"]:
        return ["| not run | the processor lacks bfloat16 |"]
    own = partial(_oarlock, "features", model=bench.model("dinov2_small", 98), side=98, seconds=2)
    timm = bench.timm_predictions(model=_DINO, side=98, half=True)
    features = bench.race({"DINOv2-small features, 98 px": own, "timm": timm})
    return features + _training(bench, "resnet18", "bfloat16")


def _training(bench: Bench, kind: str, dtype: str) -> list[str]:
    photos, cores = bench.copies(BATCH * 20), core_count()
    params = bench.params(photos, kind, 96, device="cpu", cpu_dtype=dtype)
    own = partial(bench.prepared(kind, params).train_afresh, params)
    how = {"photos": photos, "model": kind, "gpu": False, "threads": cores, "seconds": 4}
    train = partial(bench.timm, "train", half=dtype == "bfloat16", **how)
    timm = {
        f"{name}, workers {workers}": partial(train, channels_last=last, workers=workers)
        for (name, last), workers in product(_LAYOUTS.items(), (0, max(1, cores // 2)))
    }
    return bench.race({f"{kind} training": own, "timm": timm})


def predictions(bench: Bench) -> Iterator[str]:
    """Predictions from a model folder, 32 images a batch, against timm in float32"""
    for kind, side in (("resnet18", 64), (_MOBILE, 96), ("mobilenet_v3_small", 96)):
        own = partial(_oarlock, "predict", model=bench.model(kind, side), side=side, seconds=2)
        peer = kind if kind == "resnet18" else _MOBILE
        timm = bench.timm_predictions(model=peer, side=side, half=False)
        yield from bench.race({f"{kind}, {side} px": own, "timm": timm})


def onnx(bench: Bench) -> Iterator[str]:
    """MobileNetV3-small at 96 px: the model folder against its own export in ONNX Runtime"""
    model, export = bench.model(_MOBILE, 96), bench.scratch / "export"
    run_python(["-m", "oarlock", "export", str(model), "--format=onnx", f"--out={export}"])
    for batch in (32, 1):
        measure = partial(_oarlock, "export", side=96, batch=batch, seconds=1)
        folders = {f"the model folder, batch {batch}": model, "ONNX Runtime": export}
        yield from bench.race({name: partial(measure, folder=one) for name, one in folders.items()})


def backbones(bench: Bench, kinds: str = _BACKBONES) -> Iterator[str]:
    """Each backbone in docs/models.md: CPU time a photo at 224 px, on one thread"""
    for kind in kinds.split():
        model, export = bench.model(kind, 224), bench.scratch / f"{kind}-onnx"
        run_python(["-m", "oarlock", "export", str(model), "--format=onnx", f"--out={export}"])
        yield line(f"{kind}, weights", [(model / WEIGHTS_FILE).stat().st_size / 1e6], " MB")
        for runtime, folder in (("Paddle", model), ("ONNX Runtime", export)):
            yield line(f"in {runtime}", [_oarlock("latency", model=folder)["ms"]], " ms")


def int8(bench: Bench) -> Iterator[str]:
    """Predictions from an int8 export, all cores"""
    models = {"resnet18": ("timm/resnet18.a1_in1k", 64), _DINO: ("facebook/dinov2-small", 98)}
    for name, (weights, side) in models.items():
        params = bench.params(bench.copies(100), "auto", side, augment={"flip": 0.0}, device="cpu")
        params["data"]["split"] = {"val": 0.2, "test": 0}
        params["model"] |= {"pretrained": weights, "freeze": True}
        project = bench.prepared(name, params)
        project.stage("train", params)
        for out, options in (("int8", ["--int8", "--force"]), ("float", ["--format", "onnx"])):
            command = ["-m", "oarlock", "export", str(paths.MODEL), "--out", out, *options]
            run_python(command, project.folder)
        for batch in (32, 1):
            export = partial(_oarlock, "export", side=side, batch=batch, seconds=2)
            timm = partial(bench.timm_predictions, model=name, side=side, batch=batch)
            contenders: Contenders = {
                f"{name}, batch {batch}": partial(export, folder=project.folder / "int8"),
                "the float export": partial(export, folder=project.folder / "float"),
                "timm bfloat16": timm(half=True),
            }
            yield from bench.race(contenders)


def feed(bench: Bench) -> Iterator[str]:
    """Input alone: resized crop and flip to 224 px, from 500 px JPEG originals"""
    photos = bench.copies(512, long_side=500)
    timm = partial(bench.timm, "feed", photos=photos, seconds=2)
    for kind in ("raw", "jpeg"):
        params = bench.params(photos, "resnet18", 96)
        params["data"]["pack"] = {"format": kind}
        pack = bench.prepared(kind, params).folder / paths.DATA
        one, two = (partial(_oarlock, "feed", pack=pack, cores=n, seconds=2) for n in (1, 2))
        yield from bench.race({f"{kind} pack, one core": one, "timm": timm})
        yield from bench.race({f"{kind} pack, two cores": two, "one core": one})


def photos(bench: Bench) -> Iterator[str]:
    """12-megapixel JPEGs, against one pass of a timm loader"""
    folder = lay_out(phone_photos(bench.scratch / "made", 16), bench.scratch / "photos")
    own = partial(_oarlock, photos=folder)
    for title, side, measure in (
        ("to the pack", 96, partial(own, "pack_photos", out=bench.scratch / "pack")),
        ("to predictions", 96, partial(own, "predict_photos", model=bench.model("resnet18", 96))),
        ("to predictions", 224, partial(own, "predict_photos", model=bench.model("resnet18", 224))),
    ):
        timm = partial(bench.timm, "load", photos=folder, side=side)
        yield from bench.race({title: measure, f"timm at {side} px": timm}, " photos a CPU second")


def loop(bench: Bench) -> Iterator[str]:
    """The whole loop (loader, EMA, clipping, logs) against a bare ResNet-18 step"""
    photos = bench.copies(BATCH * (301 if bench.gpu else 61))
    return _overhead(bench, bench.params(photos, "resnet18", 96, epochs=1, **_EXTRAS))


def host(bench: Bench) -> Iterator[str]:
    """Host time an update, with ViT-B's number of tensors at trivial width"""
    train = _EXTRAS | {"epochs": 1, "batch_size": 2, "threads": 1}
    params = bench.params(bench.copies(2 * 205), "vit_base", 32, **train)
    params["model"]["args"] = {"width": 8, "heads": 2}
    return _overhead(bench, params)


def _overhead(bench: Bench, params: dict[str, Any]) -> Iterator[str]:
    folder = bench.prepared("project", params).folder

    def measure() -> Figures:
        shutil.rmtree(folder / "runs", ignore_errors=True)
        return _oarlock("overhead", project=folder)

    runs = contest({"Oarlock": measure}, bench.rounds)["Oarlock"]
    yield line("a bare step", runs["bare"], " ms")
    yield line("an update of the loop", runs["loop"], " ms")
    yield line("added", [100 * (ratio - 1) for ratio in ratios(runs["loop"], runs["bare"])], "%")


def scale(bench: Bench) -> list[str]:
    """Ten times the images, for the small convnet at 28 px"""
    contenders = {}
    for count, epochs in ((10_240, 3), (1_024, 21)):  # as much work, after a first epoch
        params = bench.params(bench.copies(count), "convnet", 28, epochs=epochs, batch_size=64)
        project = bench.prepared(f"project-{count}", params)
        contenders[f"{count:,} images"] = partial(project.train_afresh, params)
    runs = contest(contenders, bench.rounds)
    return comparison(runs) + [line(name, runs[name]["memory"], " MB") for name in runs]


def classes(bench: Bench) -> list[str]:
    """Training the small convnet on 10,000 images, at 1,000 classes and at 10,000"""
    contenders = {}
    for count in (1_000, 10_000):
        numbered = enumerate(islice(cycle(bench.photos), 10_000))
        named = ((path, f"c{number % count}") for number, (path, _) in numbered)
        photos = lay_out(named, bench.scratch / f"photos-{count}", long_side=40)
        params = bench.params(photos, "convnet", 28, batch_size=64)
        project = bench.prepared(f"project-{count}", params)
        contenders[f"{count:,} classes"] = partial(project.train_afresh, params)
    return bench.race(contenders)


def startup(bench: Bench) -> list[str]:
    """Answers that need no Paddle"""
    project = Project(bench.scratch / "project")
    project.write({"train": {"epochs": "many"}})

    def timed(status: int, *command: str) -> Figures:
        return {"seconds": run_python(["-m", *command], project.folder, status=status).seconds}

    contenders = {
        "oarlock --help": partial(timed, 0, "oarlock", "--help"),
        "train refusing bad params": partial(timed, 1, "stages.train"),
    }
    return [line(k, v["seconds"], " s") for k, v in contest(contenders, bench.rounds).items()]
