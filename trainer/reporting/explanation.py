"""The page of `oarlock explain`."""

from dataclasses import dataclass

from .templating import render


@dataclass(frozen=True)
class Answer:
    column: str
    value: str
    confidence: float  # percent
    decision: str | None  # None where the model has no rule to review or reject by
    heat: str | None  # a data URL


@dataclass(frozen=True)
class Neighbour:
    image: str
    picture: str
    similarity: float  # the cosine between features
    labels: dict[str, str]  # by column, those that are known


@dataclass(frozen=True)
class Explanation:
    image: str
    picture: str
    answers: list[Answer]
    neighbours: list[Neighbour]


def render_explanations(model: str, photos: list[Explanation], notes: list[str]) -> str:
    return render("explain", model=model, photos=photos, notes=notes)
