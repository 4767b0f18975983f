import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.projects import ROOT
from trainer.core.files import (
    as_cell,
    atomic_file,
    atomic_folder,
    from_cell,
    remove_dead_drafts,
    scratch_folder,
    write_text,
)
from trainer.runtime.startup import mkl_level


@given(st.text("'=+-@\t a1", max_size=5))
def test_a_cell_never_starts_a_formula_and_is_read_back(text):
    assert not as_cell(text).startswith(tuple("=+-@\t"))
    assert from_cell(as_cell(text)) == text


def test_a_failed_write_leaves_the_old_content_and_no_draft(tmp_path):
    (tmp_path / "folder").mkdir()
    for old in ("file", "folder/file"):
        (tmp_path / old).write_text("old")
    with (
        pytest.raises(RuntimeError),
        atomic_file(tmp_path / "file") as file,
        atomic_folder(tmp_path / "folder") as folder,
    ):
        file.write_text("new")
        (folder / "file").write_text("new")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["old", "old"]


def test_a_last_byte_of_ctrl_z_is_kept(tmp_path):
    write_text(tmp_path / "file", "a\x1a")
    assert (tmp_path / "file").read_bytes() == b"a\x1a"


WRITER = """
import pathlib, sys
from trainer.core.files import atomic_file
with atomic_file(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    print(draft, flush=True)
    input()
"""


def test_only_the_draft_of_a_writer_that_has_died_is_removed(tmp_path):
    (tmp_path / ".theirs.4000000.draft").write_text("another program's")
    command, pipe = [sys.executable, "-c", WRITER, tmp_path / "a"], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as writer:
        draft = tmp_path / writer.stdout.readline().strip()
        write_text(tmp_path / "b", "")
        assert draft.read_text() == "half"
        writer.kill()
    write_text(tmp_path / "b", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".theirs.4000000.draft", "b"]


def test_dead_drafts_go_at_any_depth_and_a_live_scratch_folder_stays(tmp_path):
    (tmp_path / "a/b/.000003.1f.draft").mkdir(parents=True)
    (tmp_path / "a/b/.000003.1f.lock.draft").touch()
    with scratch_folder(tmp_path / "a") as live:
        remove_dead_drafts(tmp_path)
        assert live.is_dir()
    assert [path.name for path in tmp_path.rglob("*")] == ["a", "b"]


@pytest.mark.parametrize(
    ("cpuinfo", "level"),
    [
        ("AuthenticAMD avx2 fma avx512f avx512cd avx512bw avx512dq avx512vl", "7"),
        ("AuthenticAMD avx2 fma avx512f", "5"),
        ("AuthenticAMD avx", None),
        ("GenuineIntel avx2 fma", None),
    ],
)
def test_the_mkl_level_is_set_only_on_amd_and_only_as_far_as_the_flags_go(cpuinfo, level):
    assert mkl_level(cpuinfo) == level
