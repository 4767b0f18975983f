"""params.yaml: read as DVC reads it, and refused with the key's name."""

from pathlib import Path

import dvc.api
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.commands.params_check import checked_params
from trainer.core.errors import UserError
from trainer.core.yaml12 import dump_yaml, load_yaml, read_yaml

ROOT = Path(__file__).parents[2]
SCALARS = (
    "1e-05 1E3 1.e3 .5 -.5e-2 +1 010 0o17 0x1F 0b11 1_000 1_0.5 off no Yes on y true FALSE ~ null "
    "1:30 .inf 1e 0.1.2 '1e-05' 08"
)


def with_value(tmp_path, key, value):
    params = section = read_yaml(ROOT / "params.yaml")
    *parents, last = key.split(".")
    for parent in parents:
        section = section[parent]
    section[last] = value
    (tmp_path / "params.yaml").write_text(dump_yaml(params))
    return tmp_path / "params.yaml"


def test_scalars_are_read_as_dvc_reads_them(tmp_path, monkeypatch):
    text = "".join(f"k{i}: {scalar}\n" for i, scalar in enumerate(SCALARS.split()))
    (tmp_path / "params.yaml").write_text(text)
    (tmp_path / ".dvc").mkdir()
    (tmp_path / ".dvc" / "config").write_text("[core]\nno_scm = true\n")
    monkeypatch.chdir(tmp_path)
    ours, theirs = load_yaml(text, "params.yaml"), dvc.api.params_show()
    assert ours == theirs
    assert [type(value) for value in ours.values()] == [type(value) for value in theirs.values()]


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False)
        | st.text()
        | st.sampled_from(SCALARS.split()),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_what_is_written_is_read_back(value):
    assert load_yaml(dump_yaml(value), "file") == value


@given(st.text("ab:-[]{}&*!,'\"\n\t 0_x.<", max_size=24) | st.binary(max_size=12))
def test_any_text_gives_a_value_or_an_error_that_names_the_file(text):
    try:
        load_yaml(text, "params.yaml")
    except UserError as error:
        assert str(error).startswith("params.yaml")


def test_a_no_break_space_that_spoils_the_file_is_named():
    with pytest.raises(UserError, match="Line 2 has a no-break space"):
        load_yaml("#\xa0\ntrain:\xa0 # note\n  lr: 1\n".encode(), "params.yaml")


def test_a_repeated_key_is_refused_with_its_line():
    with pytest.raises(UserError, match="line 3: the key 'lr' is given twice"):
        load_yaml("train:\n  lr: 1\n  lr: 2\n", "params.yaml")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", 3, r"train\.epoch: no such key. Did you mean 'epochs'"),
        ("evalute", {}, "evalute: no such section. Did you mean 'evaluate'"),
        ("evaluate.treshold", 0.4, "Did you mean 'threshold'"),
        ("evaluate.threshold", 1.5, r"evaluate\.threshold: got 1.5"),
        ("train.epochs", "3", r"train\.epochs: got '3'; expected a"),
        ("train.epochs", True, r"train\.epochs: got True"),
        ("train.epochs", 0, r"train\.epochs: got 0"),
        ("train.lr", float("nan"), r"train\.lr: got nan"),
        ("train.base_lr", 0.1, "exactly one of lr and base_lr"),
        ("train.threads", "all", r"train\.threads: got 'all'; expected .* or 'auto'"),
        ("train.optimizer.type", "adamw", "Did you mean 'AdamW'"),
        ("train.optimizer.args", {"weightdecay": 1}, r"args\.weightdecay: .*'weight_decay'"),
        ("train.schedule.type", "multistep", r"schedule\.args\.milestones: this key is required"),
        ("train.select_by", "mA", "Did you mean 'ma'"),
        ("train.amp", "O1", r"train\.amp: got 'O1'; expected a mapping"),
        ("model.image_size", [28, -1], r"model\.image_size\.1: got -1"),
        ("runtime.nodes", 2, r"runtime\.master"),
    ],
)
def test_a_slip_is_refused_by_name(tmp_path, key, value, message):
    with pytest.raises(UserError, match=message):
        checked_params(with_value(tmp_path, key, value))
