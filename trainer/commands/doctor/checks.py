"""What `oarlock doctor` tries. A check gives a line on what it saw, or raises UserError."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import paddle
from paddle import nn

from ...core.errors import Interrupted, UserError, explain
from ...runtime.cuda import UnsupportedPrecision
from ...runtime.device import gpu_count
from .trial import StopAfter, Trial

_VIT = {"type": "vit_tiny", "args": {"width": 64, "depth": 2, "heads": 2, "patch_size": 4}}
# At this size the first maps' pooling windows overlap, which is where an order of adding shows.
_RESNET = {"type": "resnet18", "args": {}, "image_size": [16, 16]}
_SHORT: dict[str, Any] = {"epochs": 1, "batch_size": 35, "accum_steps": 1, "ema": None, "lr": 0.001}
_SHORT_RUNS = {"ResNet": _SHORT | {"model": _RESNET}, "ViT": _SHORT | {"model": _VIT}}
_DTYPES = ("float16", "bfloat16")


class Check(NamedTuple):
    name: str
    gpus: int  # how many it needs
    run: Callable[[Path, Path], str]  # from a pack and an empty folder


def _learns(pack: Path, folder: Path, model: dict[str, Any] | None = None, **train: Any) -> str:
    history = Trial(pack, folder, train, model or {}).run().history()
    first, last = history[0]["train_loss"], history[-1]["train_loss"]
    if not last < 0.9 * first:
        raise UserError(f"the loss went from {first:.3f} to {last:.3f}")
    return f"the loss fell from {first:.3f} to {last:.3f}"


def _amp(level: str, dtype: str = "float16") -> dict[str, Any]:
    return {"level": level, "dtype": dtype, "loss_scale": 256, "channels_last": True}


@contextmanager
def _output_dtypes(kind: type[nn.Layer]) -> Iterator[set[str]]:
    """Collects the dtypes that layers of one kind give in training."""
    seen, forward = set(), kind.forward

    def watched(layer: nn.Layer, inputs: paddle.Tensor) -> paddle.Tensor:
        outputs = forward(layer, inputs)
        if layer.training:
            seen.add(str(outputs.dtype).removeprefix("paddle."))
        return outputs

    with patch.object(kind, "forward", watched):
        yield seen


def _casts(level: str, dtype: str, pack: Path, folder: Path) -> str:
    """Paddle falls back to float32 with only a warning, and the run would learn all the same."""
    with _output_dtypes(nn.Conv2D) as convolutions, _output_dtypes(nn.Linear) as products:
        learned = _learns(pack, folder, amp=_amp(level, dtype))
    # At O1, Paddle 2.6 adds a product's bias in float32.
    seen = convolutions | products if level == "O2" else convolutions
    if seen != {dtype}:
        raise UserError(f"activations were {' and '.join(sorted(seen))}, not {dtype}")
    return f"activations were {dtype}, and {learned}"


def _repeats(pack: Path, folder: Path, model: dict[str, Any] | None = None, **train: Any) -> str:
    first = Trial(pack, folder / "a", train, model or {}, {"workers": 0}).run()
    second = Trial(pack, folder / "b", train, model or {}, {"workers": 2}).run()
    if first.outputs() != second.outputs():
        raise UserError("two runs gave different bytes")
    return "two runs gave the same bytes"


def _resumes(pack: Path, folder: Path, **train: Any) -> str:
    whole, broken = Trial(pack, folder / "a", train).run(), Trial(pack, folder / "b", train)
    with suppress(Interrupted):
        broken.run(StopAfter(3))
    if broken.outputs() or broken.run().outputs() != whole.outputs():
        raise UserError("a resumed run differs from an unbroken one")
    return "a resumed run gave the bytes of an unbroken one"


def _survives_overflow(pack: Path, folder: Path) -> str:
    # No float16 gradient survives this scale, so the first updates must be skipped.
    amp = {"level": "O1", "dtype": "float16", "loss_scale": 2.0**26}
    _resumes(pack, folder, amp=amp, epochs=8)
    metrics = Trial(pack, folder / "b").metrics()
    line = f"{metrics['skipped_updates']} of {metrics['updates']} updates were skipped"
    if not 0 < metrics["skipped_updates"] < metrics["updates"]:
        raise UserError(line)
    return f"{line}, and a resume changed nothing"


def _two_match_one(pack: Path, folder: Path) -> str:
    # With no dropout, which each process draws for itself, only BatchNorm can set them apart.
    model, train = {"args": {"widths": [8, 8]}}, {"accum_steps": 1, "sync_batch_norm": True}
    one = Trial(pack, folder / "a", train | {"batch_size": 8}, model).run()
    two = Trial(pack, folder / "b", train | {"batch_size": 4, "processes": 2}, model).run()
    pairs = zip(one.history(), two.history(), strict=True)
    gap = max(abs(ours["train_loss"] - theirs["train_loss"]) for ours, theirs in pairs)
    line = f"the loss of two at batch 4 differs from that of one at batch 8 by {gap:.1g}"
    if not gap < 0.005:  # room for TF32
        raise UserError(line)
    return line


CHECKS = [
    Check("float32", 0, _learns),
    Check("ViT", 0, partial(_learns, model=_VIT, lr=0.002)),
    Check("repeat", 0, _repeats),
    Check("resume", 0, _resumes),
    *(Check(" ".join(amp), 1, partial(_casts, *amp)) for amp in product(("O1", "O2"), _DTYPES)),
    Check("ViT under AMP", 1, partial(_learns, model=_VIT, lr=0.002, amp=_amp("O1"))),
    Check("overflow", 1, _survives_overflow),
    *(
        Check(f"repeat {name} {dtype}", 1, partial(_repeats, **short, amp=_amp("O1", dtype)))
        for (name, short), dtype in product(_SHORT_RUNS.items(), _DTYPES)
    ),
    Check("two GPUs", 2, _two_match_one),
]


def check_report(pack: Path) -> Iterator[str]:
    """A line for each check, as it ends. The runs go into folders beside `pack`."""
    failed = []
    for number, check in enumerate(CHECKS):
        verdict, line = "skipped", f"needs {'a GPU' if check.gpus == 1 else 'two GPUs'}"
        try:
            if check.gpus <= gpu_count():
                with redirect_stdout(io.StringIO()):
                    verdict, line = "ok", check.run(pack, pack.with_name(str(number)))
        except UnsupportedPrecision as error:
            line = str(error)
        except Exception as error:  # one failure must not hide the other checks
            verdict, line = "FAILED", explain(error) or repr(error)
            failed.append(check.name)
        yield f"{verdict:8}{check.name:24}{line}"
    if failed:
        raise UserError(f"These checks failed: {', '.join(failed)}.")
