"""A threshold for an attribute that val has too few cases of."""

import numpy as np
import pytest

from trainer.core.labels import Attribute, LabelSpace
from trainer.evaluation.calibration import fit_decisions
from trainer.evaluation.config import EvaluateParams


@pytest.mark.parametrize(("temperature", "expected"), [("tuned", 0.1), (1.0, 0.5)])
def test_trains_rate_of_yes_serves_only_for_calibrated_probabilities(temperature, expected):
    labels, logits = np.array([[-1, 0], [-1, 1]]), np.array([[-2.0], [2.0]])
    params = EvaluateParams(threshold="tuned", temperature=temperature)
    space = LabelSpace((), (Attribute("hat"),))
    decisions = fit_decisions(space, params, labels, logits, {"hat": 0.1})
    assert decisions.thresholds.tolist() == pytest.approx([expected])
