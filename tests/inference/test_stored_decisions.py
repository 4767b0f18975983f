import json

import numpy as np
import pytest

from tests.support.damage import ODD, REMOVED, changed, places
from tests.support.made_project import MIXED
from trainer.core.errors import UserError
from trainer.inference.decisions import Decisions, logits_to_pool
from trainer.inference.triage import Accept, Reject, Triage
from trainer.metrics.eval_prediction import to_probabilities

LEAST = {"hat": None, "colour": 0.6, "bag": None}
ACCEPT = Accept(precision=0.9, confidence=0.95, label=0.7, attributes=LEAST)
TRIAGE = Triage(ACCEPT, Reject(share=0.02, distance=12.5))
STORED = Decisions(np.array([0.3, 0.5, 0.5, 0.5, 0.8]), {"label": 2.0}, None, TRIAGE).to_json(MIXED)


def read(about):
    return Decisions.from_json(MIXED, about, "model.json")


def test_decisions_come_back_as_they_were_written():
    assert STORED["accept"]["attributes"] == {"hat": None, "colour": 0.6, "bag": None}
    assert (STORED["format_version"], read(STORED).triage) == (3, TRIAGE)


def test_thresholds_keep_their_columns_where_a_tool_sorted_the_keys():
    triage = read(
        json.loads(json.dumps(STORED, sort_keys=True).replace('"hat": null', '"hat": 1'))
    ).triage
    assert list(triage.accept.attributes.values()) == [1, 0.6, None]


def test_version_1_is_read_and_never_written():
    about = Decisions(np.full(5, 0.5)).to_json(MIXED)
    assert (about["format_version"], about.pop("accept"), about.pop("reject")) == (3, None, None)
    ones = about.pop("pooled_temperature")
    old = read(about | {"format_version": 1})
    assert (old.triage, old.pooled_temperature) == (Triage(), ones)


def test_pooling_averages_logits_and_leaves_a_lone_image_as_it_is():
    decisions = Decisions(np.full(5, 0.5), pooled_temperature={"binary": 0.5})
    logits = np.random.RandomState(0).normal(size=(3, MIXED.width))
    each = logits_to_pool(MIXED, to_probabilities(MIXED, logits))
    pooled = decisions.pooled(MIXED, np.stack([each[0] + each[1], each[2]]), np.array([2, 1]))
    expected = np.stack([logits[:2].mean(axis=0), logits[2]])
    expected[0, [span.start for span in MIXED.binary]] *= 2
    np.testing.assert_allclose(pooled, to_probabilities(MIXED, expected))


@pytest.mark.parametrize(
    ("path", "new", "message"),
    [
        (("thresholds", "hat"), REMOVED, "decisions.thresholds: .* disagree on hat"),
        (("thresholds", "hat"), 50, "decisions.thresholds.hat: .* less than or equal to 1"),
        (("temperature", "label"), 0, "decisions.temperature.label: .* greater than 0"),
        (("accept", "label"), "0,9", "decisions.accept.label: .* number"),
        (("accept", "attributes", "color"), 0.5, "disagree on color"),
        (("accept", "lable"), 0.5, "decisions.accept.lable: no such key. Did you mean 'label'"),
        (("reject",), REMOVED, "decisions.reject: Field required"),
        (("format_version",), 99, "newer Oarlock"),
    ],
)
def test_a_wrong_edit_is_named(path, new, message):
    with pytest.raises(UserError, match=message):
        read(changed(STORED, path, new))


def test_any_odd_value_is_refused_or_read_as_written():
    for path in places(STORED):
        for new in ODD:
            about = changed(STORED, path, new)
            try:
                again = read(about).to_json(MIXED)
            except UserError as error:
                assert "model.json" in str(error)
            else:
                assert new is not True and again == about, (path, new)
    for about in ODD[1:]:
        with pytest.raises(UserError, match="damaged at decisions"):
            read(about)
