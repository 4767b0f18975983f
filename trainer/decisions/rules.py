"""How a model's logits become probabilities and decisions. It ships in model.json. No Paddle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.labels import LabelSpace, Span
from ..models.card import CARD_FILE, Card
from ..scoring.outcome import to_probabilities
from .postprocess import Postprocess
from .stored import VERSION, read_decisions
from .triage import Triage

DEFAULT_THRESHOLD = 0.5


def terms(space: LabelSpace) -> dict[str, list[Span]]:
    """The outputs of each kind that the space has, under the names of `train.loss`."""
    kinds = {"label": space.class_spans, "binary": space.binary, "many_valued": space.many_valued}
    return {term: spans for term, spans in kinds.items() if spans}


def binary_outputs(space: LabelSpace) -> dict[str, int]:
    """Each binary attribute's position among the attribute outputs."""
    positions = (span.start - len(space.classes) for span in space.binary)
    return {space.attribute_names[i]: i for i in positions}


@dataclass(frozen=True)
class Decisions:
    thresholds: np.ndarray  # float64 [attribute outputs]; unused for many-valued attributes
    temperature: Mapping[str, float] = field(default_factory=dict)  # by term; 1 where absent
    postprocess: Postprocess | None = None
    triage: Triage = field(default_factory=Triage)

    @staticmethod
    def of(card: Card) -> "Decisions":
        """What evaluate recorded, or the defaults for a folder that comes straight from train."""
        if card.decisions is None:
            return Decisions(np.full(len(card.space.attribute_names), DEFAULT_THRESHOLD))
        return Decisions.from_json(card.space, card.decisions, CARD_FILE)

    @staticmethod
    def from_json(space: LabelSpace, about: Any, file: str) -> "Decisions":
        """`file` is where `about` stood, for messages."""
        stored = read_decisions(about, space, terms(space), file)
        thresholds = np.full(len(space.attribute_names), DEFAULT_THRESHOLD)
        for name, position in binary_outputs(space).items():
            thresholds[position] = stored.thresholds[name]
        part, place = stored.postprocess, f"{file}: decisions.postprocess"
        postprocess = Postprocess(part.type, part.args, place) if part else None
        if accept := stored.accept:  # a tool may have sorted the file's keys
            ordered = {one.name: accept.attributes[one.name] for one in space.attributes}
            accept = accept.model_copy(update={"attributes": ordered})
        return Decisions(thresholds, stored.temperature, postprocess, Triage(accept, stored.reject))

    def to_json(self, space: LabelSpace) -> dict[str, Any]:
        part, accept, reject = self.postprocess, self.triage.accept, self.triage.reject
        return {
            "format_version": VERSION,
            "thresholds": {n: float(self.thresholds[i]) for n, i in binary_outputs(space).items()},
            "temperature": {term: self.temperature.get(term, 1.0) for term in terms(space)},
            "postprocess": {"type": part.name, "args": part.args} if part else None,
            "accept": accept.model_dump() if accept else None,
            "reject": reject.model_dump() if reject else None,
        }

    def scaled(self, space: LabelSpace, logits: np.ndarray) -> np.ndarray:
        """float64 [images, outputs]: the logits over their temperatures."""
        divisors = np.ones(space.width)
        for term, spans in terms(space).items():
            for span in spans:
                divisors[span.start : span.stop] = self.temperature.get(term, 1.0)
        return logits / divisors

    def probabilities(self, space: LabelSpace, logits: np.ndarray) -> np.ndarray:
        """float64 [images, outputs], with the temperature and the post-process applied."""
        return self.finished(space, to_probabilities(space, self.scaled(space, logits)))

    def finished(self, space: LabelSpace, tempered: np.ndarray) -> np.ndarray:
        """The same, from the probabilities that an export gives."""
        result = tempered.astype(np.float64)
        return self.postprocess(space, result) if self.postprocess else result
