"""The mistakes that the model is surest of, which are often wrong labels."""

from dataclasses import dataclass

from ..scoring.answers import galleries_of, heat_key, surest_mistakes
from .pictures import heat_picture, picture
from .results import Results
from .settings import without_folders


@dataclass(frozen=True)
class Mistake:
    image: str
    picture: str  # a data: address
    attribute: str | None  # None for the class
    labelled: str
    predicted: str
    confidence: float  # percent, in the wrong answer
    heat: str | None  # a data: address, where evaluate stored a map for that answer


def galleries(results: Results, most: int) -> dict[str, list[Mistake]]:
    """By title, those that are not empty."""
    pack, part = results.pack, results.predictions
    if part is None:
        return {}
    answers = part.answers
    pack_row = {name: row for row, name in enumerate(pack.names)}
    found: dict[str, list[Mistake]] = {}
    for title, columns in galleries_of(part.space).items():
        for row, column in surest_mistakes(answers, part.labels, columns, most):
            cell, name = (row, column.span.column), part.names[row]
            heat = results.heat_maps.get(heat_key(str(results.split), row, column))
            mistake = Mistake(
                image=without_folders(name),
                picture=picture(pack.image(pack_row[name])),
                attribute=column.attribute,
                labelled=column.values[part.labels[cell]],
                predicted=column.values[answers.values[cell]],
                confidence=100 * float(answers.confidences[cell]),
                heat=None if heat is None else heat_picture(heat),
            )
            found.setdefault(title, []).append(mistake)
    return found
