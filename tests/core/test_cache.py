import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.projects import environment
from trainer.core.cache import Cache


def value(key):
    return bytes([key % 256]) * 1000


def scan(keys, recipe="a", gb=1.0, kind="pixels"):
    """Use the cache as a stage does. Gives the keys that it had."""
    cache, hits = Cache(kind, recipe, gb), []
    for key in keys:
        if (found := cache.get(key)) is None:
            cache.put(key, value(key))
        else:
            assert found == value(key)
            hits.append(key)
    cache.flush()
    return hits


def segments():
    return list(Path(os.environ["DVC_ROOT"]).glob("runs/*/*/*.bin"))


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, _own_runs_folder):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))


def test_values_return_for_their_own_recipe_from_one_file():
    keys = [0, 2**64 - 1, *range(1, 300)]
    assert scan(keys) == [] and len(segments()) == 1
    assert scan(keys) == keys
    assert scan(keys, recipe="b") == []


def test_the_limit_holds_and_the_recipe_longest_unused_goes_first():
    gb = 2 * 220e3 / 1e9  # room for two recipes' pixels
    for age, recipe in enumerate("ab"):
        before = set(segments())
        scan(range(100), recipe, gb)
        for segment in set(segments()) - before:
            os.utime(segment, (age, age))
    scan(range(100), "a", gb)
    scan(range(100), "c", gb)
    assert sum(file.stat().st_size for file in segments()) <= 220e3
    assert len(scan(range(100), "a", gb)) == 100
    assert scan(range(100), "b", gb) == []


def test_a_set_larger_than_the_limit_still_gains_and_spares_the_features():
    gb = 2 * 105e3 / 1e9
    scan(range(50), gb=gb, kind="features")
    scan(range(100, 400), gb=gb)
    assert len(scan(range(70, 400), gb=gb)) >= 50
    assert len(scan(range(50), gb=gb, kind="features")) == 50


def test_a_limit_of_zero_empties_it():
    scan(range(9))
    assert scan(range(9), gb=0) == [] and segments() == []


@pytest.mark.parametrize("place", [0, 2500, -60, -45, -36, -20, -9, -8, -1])
@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_segment_gives_no_wrong_value_and_heals(place, cut):
    scan(range(3))
    (segment,) = segments()
    data = bytearray(segment.read_bytes())
    data[place] ^= 0x81
    segment.write_bytes(data[:place] if cut else data)
    scan(range(3))
    scan(range(3))
    assert scan(range(3)) == [0, 1, 2]


def test_a_folder_that_cannot_be_written_only_costs_the_work(tmp_path):
    (tmp_path / "runs").write_text("a file")
    assert scan(range(3)) == scan(range(3)) == []


def test_two_jobs_share_a_cache_too_small_for_both_and_one_is_killed():
    code = (
        "from tests.core.test_cache import scan\nimport sys\nprint(flush=True)\n"
        "for turn in range(int(sys.argv[1])): scan(range(turn % 50, 90), str(turn % 3), 3e-4)"
    )
    jobs = [
        subprocess.Popen([sys.executable, "-c", code, n], env=environment(), stdout=subprocess.PIPE)
        for n in ("1000000", "40")
    ]
    try:
        jobs[0].stdout.readline()
        jobs[1].communicate()
        assert jobs[1].returncode == 0 and jobs[0].poll() is None
    finally:
        jobs[0].kill()
        jobs[0].communicate()
    scan(range(90), "0", 3e-4)
    assert len(scan(range(90), "0", 3e-4)) == 90
