"""A split's final probabilities, a few rows at a time."""

from collections.abc import Iterator

import numpy as np

from ..core.labels import LabelSpace
from ..decisions.rules import Decisions
from ..scoring.blocks import row_blocks
from ..scoring.predictions import as_stored


def probability_blocks(
    space: LabelSpace, decisions: Decisions, logits: np.ndarray
) -> Iterator[np.ndarray]:
    """As they are stored, so that the report and compare find the very scores of evaluate."""
    for rows in row_blocks(logits):
        yield as_stored(space, decisions.probabilities(space, logits[rows]))
