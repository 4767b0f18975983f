"""How logits become probabilities and decisions, and how model.json and export.json store that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from ..core.errors import UserError, listed
from ..core.files import check_version
from ..core.labels import LabelSpace, Span
from ..core.params import Count, Fraction, Positive, Section
from ..core.plugins import bind_plugin, is_projects_own
from ..metrics.eval_prediction import to_probabilities
from ..models.model_folder import MODEL_FILE, ModelConfig
from .triage import Accept, Reject, Triage

VERSION = 3  # 2 adds `accept` and `reject`, and 3 `pooled_temperature`
Schema = TypeVar("Schema", bound=BaseModel)
DEFAULT_THRESHOLD = 0.5
_SUREST = 1 - 1e-5  # an export's float32 has few digits left for what is nearer to 1


class Postprocess:
    def __init__(self, name: str, args: dict[str, Any], place: str) -> None:
        """`place` is where `name` was written, for messages."""
        self.name, self.args, self._place = name, args, place
        if not is_projects_own(name, f"{place}.type"):
            raise UserError(
                f"{place}: '{name}' is not the project's own code. A post-process must be defined "
                "under plugins/evaluate/, as in plugins.evaluate.mine:function. Run this in the "
                "folder that holds plugins/."
            )
        self._callable = bind_plugin(name, args, place, "probabilities", "space")

    def __call__(self, space: LabelSpace, probabilities: np.ndarray) -> np.ndarray:
        result = np.asarray(self._callable(probabilities, space))
        if result.shape != probabilities.shape or result.dtype.kind not in "biuf":
            raise UserError(
                f"{self._place}: {self.name} must return numbers in the shape that it was given, "
                f"{list(probabilities.shape)}; it gave {result.dtype} {list(result.shape)}."
            )
        if not ((result >= 0) & (result <= 1 + 1e-6)).all():
            fault = f"{self.name} gave a value that is not a probability from 0 to 1."
            raise UserError(fault, key=self._place)
        return np.minimum(result.astype(np.float64), 1)


class _Postprocess(Section):
    type: str
    args: dict[str, Any]


class _Stored(Section):
    format_version: Count
    thresholds: dict[str, Fraction]
    temperature: dict[str, Positive]
    postprocess: _Postprocess | None
    accept: Accept | None
    reject: Reject | None
    pooled_temperature: dict[str, Positive]


def validated(schema: type[Schema], value: Any, file: str, *above: str) -> Schema:
    """`above` are the keys under which `value` stands in its JSON file."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        steps = (*above, *first["loc"], first.get("ctx", {}).get("key"))
        key = ".".join(str(step) for step in steps if step is not None)
        raise damaged(file, key, first["msg"].rstrip(".?")) from None


def damaged(file: str, key: str, fault: str) -> UserError:
    return UserError(f"{file} is damaged at {key}: {fault}. Fix it, or copy the folder again.")


def terms(space: LabelSpace) -> dict[str, list[Span]]:
    """The outputs of each kind that the space has, under the names of `train.loss`."""
    kinds = {"label": space.class_spans, "binary": space.binary, "many_valued": space.many_valued}
    return {term: spans for term, spans in kinds.items() if spans}


def binary_outputs(space: LabelSpace) -> dict[str, int]:
    """Each binary attribute's position among the attribute outputs."""
    positions = (span.start - len(space.classes) for span in space.binary)
    return {space.attribute_names[i]: i for i in positions}


def logits_to_pool(space: LabelSpace, tempered: np.ndarray) -> np.ndarray:
    """float64 [images, outputs], from probabilities with the temperature and no post-process."""
    logits = np.log(tempered.astype(np.float64).clip(min=np.finfo(np.float32).tiny))
    binary = [span.start for span in space.binary]
    yes = tempered[:, binary].astype(np.float64).clip(1 - _SUREST, _SUREST)
    logits[:, binary] = np.log(yes / (1 - yes))
    return logits


def _divisors(space: LabelSpace, temperature: Mapping[str, float]) -> np.ndarray:
    divisors = np.ones(space.width)
    for term, spans in terms(space).items():
        for span in spans:
            divisors[span.start : span.stop] = temperature.get(term, 1.0)
    return divisors


@dataclass(frozen=True)
class Decisions:
    thresholds: np.ndarray  # float64 [attribute outputs]; unused for many-valued attributes
    temperature: Mapping[str, float] = field(default_factory=dict)  # by term; 1 where absent
    postprocess: Postprocess | None = None
    triage: Triage = field(default_factory=Triage)
    pooled_temperature: Mapping[str, float] = field(default_factory=dict)  # on top of the first

    @staticmethod
    def of(config: ModelConfig) -> "Decisions":
        """What evaluate recorded, or the defaults for a folder that comes straight from train."""
        if config.decisions is None:
            return Decisions(np.full(len(config.space.attribute_names), DEFAULT_THRESHOLD))
        return Decisions.from_json(config.space, config.decisions, MODEL_FILE)

    @staticmethod
    def from_json(space: LabelSpace, about: Any, file: str) -> "Decisions":
        """`file` is where `about` stood, for messages."""
        version = about.get("format_version") if isinstance(about, dict) else None
        if isinstance(version, int):
            check_version(version, VERSION, f"`decisions` in {file}")
        if version == 1:
            about = {"accept": None, "reject": None} | about
        if version in (1, 2):
            about = {"pooled_temperature": dict.fromkeys(terms(space), 1.0)} | about
        stored = validated(_Stored, about, file, "decisions")
        accept, pooled = stored.accept, stored.pooled_temperature
        names = [one.name for one in space.attributes]
        for key, given, wanted in (
            ("thresholds", stored.thresholds, binary_outputs(space)),
            ("temperature", stored.temperature, terms(space)),
            ("pooled_temperature", pooled, terms(space)),
            ("accept.attributes", accept.attributes if accept else names, names),
        ):
            if odd := listed(sorted(set(given) ^ set(wanted))):
                raise damaged(file, f"decisions.{key}", f"it and the labels disagree on {odd}")
        thresholds = np.full(len(space.attribute_names), DEFAULT_THRESHOLD)
        for name, position in binary_outputs(space).items():
            thresholds[position] = stored.thresholds[name]
        part, place = stored.postprocess, f"{file}: decisions.postprocess"
        postprocess = Postprocess(part.type, part.args, place) if part else None
        if accept:  # a tool may have sorted the file's keys
            ordered = {name: accept.attributes[name] for name in names}
            accept = accept.model_copy(update={"attributes": ordered})
        triage = Triage(accept, stored.reject)
        return Decisions(thresholds, stored.temperature, postprocess, triage, pooled)

    def to_json(self, space: LabelSpace) -> dict[str, Any]:
        part, accept, reject = self.postprocess, self.triage.accept, self.triage.reject
        return {
            "format_version": VERSION,
            "thresholds": {n: float(self.thresholds[i]) for n, i in binary_outputs(space).items()},
            "temperature": {term: self.temperature.get(term, 1.0) for term in terms(space)},
            "postprocess": {"type": part.name, "args": part.args} if part else None,
            "accept": accept.model_dump() if accept else None,
            "reject": reject.model_dump() if reject else None,
            "pooled_temperature": {t: self.pooled_temperature.get(t, 1.0) for t in terms(space)},
        }

    def scaled(self, space: LabelSpace, logits: np.ndarray) -> np.ndarray:
        """float64 [images, outputs]: the logits over their temperatures."""
        return logits / _divisors(space, self.temperature)

    def pooled_logits(self, space: LabelSpace, sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """[groups, outputs], from each group's sum of `logits_to_pool` and its count of images.

        Frames are not independent evidence, so it is their mean, with a temperature of its own.
        """
        counts = np.asarray(sizes)[:, None]
        return sums / counts / np.where(counts > 1, _divisors(space, self.pooled_temperature), 1)

    def pooled(self, space: LabelSpace, sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The probabilities of `pooled_logits`, with the post-process applied."""
        return self.finished(space, to_probabilities(space, self.pooled_logits(space, sums, sizes)))

    def probabilities(self, space: LabelSpace, logits: np.ndarray) -> np.ndarray:
        """float64 [images, outputs], with the temperature and the post-process applied."""
        return self.finished(space, to_probabilities(space, self.scaled(space, logits)))

    def finished(self, space: LabelSpace, tempered: np.ndarray) -> np.ndarray:
        """The same, from the probabilities that an export gives."""
        result = tempered.astype(np.float64)
        return self.postprocess(space, result) if self.postprocess else result
