import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.core.files import as_cell, atomic_file, atomic_folder, from_cell
from trainer.runtime.cpu import mkl_level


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
