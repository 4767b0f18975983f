"""What `oarlock doctor` tries. A check gives a line on what it saw, or raises CheckFailed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from trainer.core.errors import Interrupted, UserError
from trainer.doctor.trial import StopAfter, Trial

_VIT = {"type": "vit_tiny", "args": {"width": 64, "depth": 2, "heads": 2, "patch_size": 4}}


class CheckFailed(UserError):
    pass


@dataclass(frozen=True)
class Check:
    name: str
    gpus: int  # how many it needs
    run: Callable[[Path, Path], str]  # from a pack and an empty folder


def _learns(pack: Path, folder: Path, model: dict[str, Any] | None = None, **train: Any) -> str:
    history = Trial(pack, folder, train, model or {}).run().history()
    first, last = history[0]["train_loss"], history[-1]["train_loss"]
    if not last < 0.9 * first:
        raise CheckFailed(f"the loss went from {first:.3f} to {last:.3f}")
    return f"the loss fell from {first:.3f} to {last:.3f}"


def _repeats(pack: Path, folder: Path, **train: Any) -> str:
    first = Trial(pack, folder / "a", train, runtime={"workers": 0}).run()
    second = Trial(pack, folder / "b", train, runtime={"workers": 2}).run()
    if first.outputs() != second.outputs():
        raise CheckFailed("two runs gave different bytes")
    return "two runs gave the same bytes"


def _resumes(pack: Path, folder: Path, **train: Any) -> str:
    whole, broken = Trial(pack, folder / "a", train).run(), Trial(pack, folder / "b", train)
    with suppress(Interrupted):
        broken.run(StopAfter(3))
    if broken.outputs() or broken.run().outputs() != whole.outputs():
        raise CheckFailed("a resumed run differs from an unbroken one")
    return "a resumed run gave the bytes of an unbroken one"


def _survives_overflow(pack: Path, folder: Path) -> str:
    # No float16 gradient survives this scale, so the first updates must be skipped.
    amp = {"level": "O1", "dtype": "float16", "loss_scale": 2.0**26}
    _resumes(pack, folder, amp=amp, epochs=8)
    metrics = Trial(pack, folder / "b").metrics()
    line = f"{metrics['skipped_updates']} of {metrics['updates']} updates were skipped"
    if not 0 < metrics["skipped_updates"] < metrics["updates"]:
        raise CheckFailed(line)
    return f"{line}, and a resume changed nothing"


CHECKS = [
    Check("float32", 0, _learns),
    Check("ViT", 0, partial(_learns, model=_VIT, lr=0.002)),
    Check("repeat", 0, _repeats),
    Check("resume", 0, _resumes),
    *(
        Check(
            f"{level} {dtype}",
            1,
            partial(_learns, amp={"level": level, "dtype": dtype, "loss_scale": 256}),
        )
        for level in ("O1", "O2")
        for dtype in ("float16", "bfloat16")
    ),
    Check(
        "ViT under AMP",
        1,
        partial(_learns, model=_VIT, lr=0.002, amp={"level": "O1", "loss_scale": 256}),
    ),
    Check("overflow", 1, _survives_overflow),
    Check("repeat under AMP", 1, partial(_repeats, amp={"level": "O1", "loss_scale": 256})),
    Check("two GPUs", 2, partial(_learns, processes=2, accum_steps=1, sync_batch_norm=True)),
]
