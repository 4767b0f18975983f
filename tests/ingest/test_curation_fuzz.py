"""Whatever a file of decisions holds, it takes effect or is refused by name."""

import pytest

from tests.support.curated import curated
from tests.support.fuzz import mutations
from tests.support.made_data import write_columns
from trainer.commands.review import apply_decisions
from trainer.core.errors import UserError
from trainer.ingest.corrections import read_corrections
from trainer.ingest.curation import write_pins

PARAMS = {"labels": "t.csv", "attributes": "all"}
DECISIONS = "image,column,old,new\n0.png,label,a,b\n,label,c,a\n1.png,hat,1,\n2.png,,,\n3,hat,1,1\n"
PINS = "image,split,why\n0.png,train,\n1.png,test,hard\n2,val,\n3.png,train,\n"


def damaged(text):
    """Also with the damage in one cell, since most damage to a whole file makes it unreadable."""
    return [*mutations(text), *(text.encode().replace(b"1.png", m) for m in mutations("1.png"))]


@pytest.fixture
def root(tmp_path):
    write_columns(tmp_path / "data", {"label": "abcabc", "hat": "010101"})
    (tmp_path / "curation").mkdir()
    return tmp_path / "data"


def test_mutated_corrections_change_only_what_they_count(root):
    plain, read = curated(root, **PARAMS).labels, 0
    for data in damaged(DECISIONS):
        (root.parent / "curation/corrections.csv").write_bytes(data)
        try:
            result = curated(root, **PARAMS)
        except UserError as error:
            assert "corrections.csv" in str(error)
        else:
            read += 1
            assert result.labels == plain or result.metrics["corrections"]
            assert len(result.labels) + len(result.found("left_out")) == len(plain)
    assert read


def test_mutated_pins_that_are_read_survive_pinning_again(root):
    file, read = root.parent / "curation/split.csv", 0
    for data in damaged(PINS):
        file.write_bytes(data)
        try:
            result = curated(root, **PARAMS)
        except UserError as error:
            assert "split.csv" in str(error)
        else:
            read += 1
            assert write_pins(result.pack, file)["disputed"] == 0
            assert curated(root, **PARAMS, split={"seed": 1}).splits == result.splits
    assert read


def test_mutated_decisions_merge_or_leave_the_corrections_alone(tmp_path):
    saved, file, read = tmp_path / "decisions.csv", tmp_path / "corrections.csv", 0
    before = "image,column,old,new\n9.png,label,a,c\n"
    for data in damaged(DECISIONS):
        saved.write_bytes(data)
        file.write_text(before)
        try:
            apply_decisions(saved, file)
        except UserError as error:
            assert "decisions.csv" in str(error) and file.read_text() == before
        else:
            read += 1
            once = read_corrections(file)
            assert list(once[0].cells.values())[:4] == ["9.png", "label", "a", "c"]
            apply_decisions(saved, file)
            assert read_corrections(file) == once
    assert read
