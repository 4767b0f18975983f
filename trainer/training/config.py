"""The schema of the `train` section."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import Field, model_validator

from ..core.errors import nearest
from ..core.params import (
    ComponentConfig,
    Count,
    FractionBelowOne,
    MetricConfig,
    NonNegative,
    Positive,
    ProjectPath,
    Section,
    Seed,
    Whole,
    refuse,
)
from ..core.plugins import is_plugin
from ..data.augment import AugmentParams
from ..metrics.scores import SCORES
from ..models.config import WEIGHTS_FOLDER
from ..runtime.config import AmpParams, CpuDtype, DeviceName

Factor = Annotated[float, Field(gt=0, lt=1)]


class _SgdArgs(Section):
    weight_decay: NonNegative | Literal["auto"] = 0.0


class _MomentumArgs(_SgdArgs):
    momentum: FractionBelowOne = 0.9
    use_nesterov: bool = False


class _AdamArgs(_SgdArgs):
    beta1: FractionBelowOne = 0.9
    beta2: FractionBelowOne = 0.999
    epsilon: Positive = 1e-8


class OptimizerParams(ComponentConfig):
    built_in = {"AdamW": _AdamArgs, "Adam": _AdamArgs, "Momentum": _MomentumArgs, "SGD": _SgdArgs}

    type: str = "AdamW"
    backbone_lr_scale: Positive = 1.0
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0

    @property
    def decays_by_count(self) -> bool:
        return not is_plugin(self.type) and self.args.get("weight_decay") == "auto"

    @model_validator(mode="after")
    def _auto_is_l2(self) -> "OptimizerParams":
        if self.decays_by_count and self.type == "AdamW":
            raise refuse(
                "args.weight_decay", "auto is an L2 penalty, which AdamW lacks. Set type: Adam."
            )
        return self


class _CosineArgs(Section):
    min_lr: NonNegative = 0.0


class _MultistepArgs(Section):
    milestones: list[Positive]
    gamma: Factor = 0.1


class _PlateauArgs(_CosineArgs):
    patience: Whole = 4
    factor: Factor = 0.1
    watch: Literal["loss", "select_by"] = "loss"


class ScheduleParams(ComponentConfig):
    built_in = {
        "cosine": _CosineArgs,
        "multistep": _MultistepArgs,
        "plateau": _PlateauArgs,
        "constant": Section,
    }

    type: str = "cosine"
    warmup_epochs: NonNegative = 0.0


class Term(ComponentConfig):
    weight: NonNegative = 1.0
    smoothing: FractionBelowOne = 0.0


class _FocalArgs(Section):
    gamma: NonNegative = 2.0


class _BinaryFocalArgs(_FocalArgs):
    alpha: Factor | None = None


class _BalancedArgs(Section):
    beta: Factor = 0.999
    gamma: NonNegative = 0.0


class _AsymmetricArgs(Section):
    gamma_positive: NonNegative = 0.0
    gamma_negative: NonNegative = 4.0
    margin: FractionBelowOne = 0.05


class SoftmaxTerm(Term):
    built_in = {"cross_entropy": Section, "focal": _FocalArgs, "class_balanced": _BalancedArgs}

    type: str = "cross_entropy"


class BinaryTerm(Term):
    built_in = {
        "bce": Section,
        "weighted_bce": Section,
        "focal": _BinaryFocalArgs,
        "class_balanced": _BalancedArgs,
        "asymmetric": _AsymmetricArgs,
    }

    type: str = "bce"


class LossParams(Section):
    label: SoftmaxTerm = Field(default_factory=SoftmaxTerm)
    binary: BinaryTerm = Field(default_factory=BinaryTerm)
    many_valued: SoftmaxTerm = Field(default_factory=SoftmaxTerm)
    aux: dict[str, NonNegative] = {}


class DistillParams(Section):
    teacher: ProjectPath | None = None
    weight: NonNegative = 1.0
    temperature: Positive = 1.0

    @model_validator(mode="after")
    def _teacher_is_watched(self) -> "DistillParams":
        path = PurePosixPath(self.teacher or WEIGHTS_FOLDER)
        if ".." in path.parts or not path.is_relative_to(WEIGHTS_FOLDER):
            raise refuse(
                "teacher",
                f"'{self.teacher}' is not under {WEIGHTS_FOLDER}/. Copy the model folder there, "
                "where DVC watches it; `oarlock recipe distill` does so for the release.",
            )
        return self


class TrainParams(Section):
    seed: Seed = 0
    epochs: Count = 6
    batch_size: Count = 64
    accum_steps: Count = 1
    device: DeviceName = "auto"
    processes: Count = 1
    threads: Count | Literal["auto"] = "auto"
    lr: Positive | None = None
    base_lr: Positive | None = None
    optimizer: OptimizerParams = Field(default_factory=OptimizerParams)
    schedule: ScheduleParams = Field(default_factory=ScheduleParams)
    loss: LossParams = Field(default_factory=LossParams)
    distill: DistillParams = Field(default_factory=DistillParams)
    augment: AugmentParams = Field(default_factory=AugmentParams)
    amp: AmpParams = Field(default_factory=AmpParams)
    ema: FractionBelowOne | None = None
    clip_norm: NonNegative | None = None
    to_static: bool = False
    fast_paths: bool = True
    cpu_dtype: CpuDtype = "float32"
    deterministic: bool = True
    sync_batch_norm: bool = False
    early_stopping: Count | None = None
    metrics: dict[str, MetricConfig] = {}
    select_by: str = "auto"
    resume_from: ProjectPath | None = None

    @property
    def effective_batch(self) -> int:
        return self.batch_size * self.accum_steps * self.processes

    @property
    def peak_lr(self) -> float:
        return self.lr or (self.base_lr or 0) * self.effective_batch / 256

    @model_validator(mode="after")
    def _consistent(self) -> "TrainParams":
        if (self.lr is None) == (self.base_lr is None):
            raise refuse("lr", "set exactly one of lr and base_lr, and the other to null.")
        if self.schedule.full_args.get("min_lr", 0) > self.peak_lr:
            raise refuse("schedule.args.min_lr", f"it is above the rate, {self.peak_lr:g}.")
        if self.to_static and self.cpu_dtype != "float32":
            raise refuse("cpu_dtype", "a compiled pass runs in float32. Set to_static: false.")
        choices = ["auto", "loss", *SCORES, *self.metrics]
        if self.select_by not in choices and not is_plugin(self.select_by):
            hint = nearest(self.select_by, choices)
            raise refuse("select_by", f"'{self.select_by}' is not a metric. {hint}")
        if self.resume_from and PurePosixPath(self.resume_from).is_absolute():
            raise refuse("resume_from", "give the path from the project's folder, as runs/NAME.")
        return self
