"""How many threads the arithmetic takes."""

import pytest

from trainer.core import process as threads


@pytest.mark.parametrize(
    ("asked", "processes", "expected"),
    [("3", 1, 3), ("3", 4, 3), (" 2,1", 1, 2), ("", 1, 8), ("0", 4, 2), ("many", 16, 1)],
)
def test_omp_num_threads_wins_over_the_cores(monkeypatch, asked, processes, expected):
    monkeypatch.setattr(threads, "core_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.compute_threads(processes) == expected
