"""Rewriting params.yaml, however it was saved."""

import io
import json
import re
from pathlib import Path

import pytest
import yaml
from dvc.utils.serialize import load_yaml as read_as_dvc
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from trainer.commands.project.params_text import overlay, rewritten
from trainer.core.errors import UserError
from trainer.core.yaml12 import dump_yaml

FILE = Path("params.yaml")
KEYS = st.sampled_from(["size", "kinds", "args", "a", "b", "no", "1", "a b", "é: #"])
WORDS = ["", "no", "1e5", "null", "2024-01-01", "a: b", "x # y", "{", "a,b", "l1\nl2\n", "фото"]
SCALARS = st.sampled_from([None, True, False, 0, 1, -3, 0.5, 1e-6, "long " * 30, *WORDS])
VALUES = st.recursive(
    SCALARS, lambda x: st.lists(x, max_size=3) | st.dictionaries(KEYS, x, max_size=3), max_leaves=6
)
PARAMS = st.dictionaries(KEYS, st.dictionaries(KEYS, VALUES, max_size=4), min_size=1, max_size=3)


def by_ruamel(params, mapping=2, sequence=2, offset=0):
    """As `dvc exp run -S` saves it."""
    dumper, text = YAML(), io.StringIO()
    dumper.indent(mapping=mapping, sequence=sequence, offset=offset)
    dumper.dump(params, text)
    return text.getvalue()


def by_pyyaml(**style):
    return lambda params: yaml.serialize(yaml.compose(dump_yaml(params)), **style)


def commented(params):
    text = by_ruamel(params)
    noted = re.sub(r"(?m)^([ -]*\w+:(?: \{\}| \[\]| true| 0.5)?)$", r"\1   # note", text)
    return f"# top\n{noted}# end\n"


SAVERS = [
    dump_yaml,
    by_ruamel,
    commented,
    lambda params: by_ruamel(params, 4, 4, 2),
    by_pyyaml(indent=4, width=20, explicit_start=True, explicit_end=True),
    lambda params: json.dumps(params, indent=2),
    json.dumps,
]
ENDINGS = [str, lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text]


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(PARAMS, PARAMS, st.sampled_from(SAVERS), st.sampled_from(ENDINGS))
def test_any_saved_form_takes_any_change_and_dvc_reads_it(before, change, save, ending):
    before = json.loads(json.dumps(before))
    text = ending(save(before))
    FILE.write_bytes(text.encode())
    assert rewritten(FILE, before) == text
    wanted = overlay(before, change)
    new = rewritten(FILE, wanted)
    FILE.write_bytes(new.encode())
    assert read_as_dvc(FILE) == wanted
    assert ("# top" in new, "# end" in new) == ("# top" in text, "# end" in text)
    assert "\r\n" not in text or "\n" not in new.replace("\r\n", "")


@pytest.mark.parametrize(
    ("text", "change", "expected"),
    [
        ("m:\n  s:  # h, w\n  - 1\n  - 2\n\nt: 0\n", {"s": [3]}, "m:\n  s: [3]  # h, w\n\nt: 0\n"),
        ("m:\n  s: 1      # why\n", {"s": 100}, "m:\n  s: 100    # why\n"),
        ("m:\n  k: {}  # why\nt: 0", {"n": 1}, "m:\n  k: {}  # why\n  n: 1\nt: 0"),
        ("m:\n  lr: 1e-5\n  s:\n", {"lr": 0.00001, "s": 1}, "m:\n  lr: 1e-5\n  s: 1\n"),
        ("m:\n  s: 1", {"s": True, "n": 2}, "m:\n  s: true\n  n: 2"),
        ("t: &d cpu\nm:\n  s: *d\n", {"n": 2}, "t: &d cpu\nm:\n  s: *d\n  n: 2\n"),
        ("t: &d {s: 1}\nm:\n  <<: *d\n", {"s": 2}, "t: &d {s: 1}\nm:\n  s: 2\n  <<: *d\n"),
    ],
)
def test_only_what_changes_is_touched(text, change, expected):
    FILE.write_bytes(text.encode())
    assert rewritten(FILE, overlay(read_as_dvc(FILE), {"m": change})) == expected


def test_a_change_that_would_reach_another_key_through_an_anchor_is_refused():
    FILE.write_text("train: &shared {device: cpu}\nevaluate: *shared\n")
    with pytest.raises(UserError, match=r"nothing was changed.*anchors"):
        rewritten(FILE, {"train": {"device": "gpu"}, "evaluate": {"device": "cpu"}})
