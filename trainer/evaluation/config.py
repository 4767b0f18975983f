"""The schema of the `evaluate` section."""

from typing import Annotated, Literal

from pydantic import Field

from ..core.params import Count, MetricPart, Part, Positive, Section, Seed, Share
from ..runtime.config import CpuDtype, DeviceName


class EvaluateAmp(Section):
    level: Literal["O0", "O1", "O2"] = "O0"
    dtype: Literal["float16", "bfloat16"] = "float16"


class AcceptParams(Section):
    precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.95


class EvaluateParams(Section):
    threshold: Share | Literal["tuned"] = 0.5
    tune_for: Literal["ma", "f1"] = "ma"
    temperature: Positive | Literal["tuned"] = "tuned"
    accept: AcceptParams = AcceptParams()
    reject: Annotated[float, Field(gt=0, lt=1)] | None = 0.02
    attributes: Annotated[list[str], Field(min_length=1)] | None = None
    resamples: Annotated[int, Field(ge=100, le=100_000)] = 2000
    seed: Seed = 0
    metrics: dict[str, MetricPart] = {}
    postprocess: Part | None = None
    device: DeviceName = "auto"
    batch_size: Count = 64
    amp: EvaluateAmp = EvaluateAmp()
    cpu_dtype: CpuDtype = "float32"
