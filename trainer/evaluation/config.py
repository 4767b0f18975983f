"""The schema of the `evaluate` section, and what those params need of the data."""

from typing import Annotated, Literal

from pydantic import Field

from ..core.errors import UserError, nearest
from ..core.params import ComponentConfig, Count, Fraction, MetricConfig, Positive, Section, Seed
from ..data.pack import Pack
from ..metrics.arrays import ATTRIBUTE_CELL, require_memory
from ..runtime.config import CpuDtype, DeviceName


class EvaluateAmp(Section):
    level: Literal["O0", "O1", "O2"] = "O0"
    dtype: Literal["float16", "bfloat16"] = "float16"


class AcceptParams(Section):
    precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.95


class EvaluateParams(Section):
    threshold: Fraction | Literal["tuned"] = 0.5
    tune_for: Literal["ma", "f1"] = "ma"
    temperature: Positive | Literal["tuned"] = "tuned"
    accept: AcceptParams = AcceptParams()
    reject: Annotated[float, Field(gt=0, lt=1)] | None = 0.02
    attributes: Annotated[list[str], Field(min_length=1)] | None = None
    resamples: Annotated[int, Field(ge=100, le=100_000)] = 2000
    seed: Seed = 0
    metrics: dict[str, MetricConfig] = {}
    postprocess: ComponentConfig | None = None
    device: DeviceName = "auto"
    batch_size: Count = 64
    amp: EvaluateAmp = EvaluateAmp()
    cpu_dtype: CpuDtype = "float32"


def check_against_data(params: EvaluateParams, pack: Pack) -> None:
    """Refuse what cannot be done. The train stage asks too, so that nobody waits for it."""
    if params.threshold == "tuned" and not len(pack.rows("val")):
        raise UserError(
            "'tuned' is fitted on val, and val is empty.",
            key="params.yaml: evaluate.threshold",
            hint="Give a number, or set data.split.val above 0.",
        )
    space = pack.space
    outputs = {attribute.name: len(attribute.outputs) for attribute in space.attributes}
    for name in params.attributes or ():
        if name not in outputs:
            hint = nearest(name, outputs) if outputs else "The data has none: write null."
            key = "params.yaml: evaluate.attributes"
            raise UserError(f"no attribute '{name}'.", key=key, hint=hint)
    # Evaluate holds one split's logits, and for users' metrics its class probabilities too.
    each = 4 * space.width + (8 * len(space.classes) if params.metrics else 0)
    each += ATTRIBUTE_CELL * sum(outputs[name] for name in set(params.attributes or outputs))
    images = max(len(pack.rows(split)) for split in ("val", "test"))
    work = f"Scoring {images:,} images on {space.width:,} outputs"
    require_memory(images * each, work, "Give val and test fewer images, or learn fewer labels.")
