import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.projects import environment
from trainer.core.cache import Cache


def value(key):
    return bytes([key % 256]) * 20_000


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


def files():
    return list(Path(os.environ["DVC_ROOT"]).glob("runs/*/*/*"))


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, _own_runs_folder):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))


def test_values_return_for_their_own_recipe_from_one_file():
    keys = [0, 2**64 - 1, *range(1, 300)]
    assert scan(keys) == [] and len(files()) == 1
    assert scan(keys) == keys
    assert scan(keys, recipe="b") == []


def test_the_limit_holds_and_the_recipe_longest_unused_goes_first():
    gb = 2 * 5e6 / 1e9  # room for two recipes' pixels
    for age, recipe in enumerate("ab"):
        before = set(files())
        scan(range(100), recipe, gb)
        for file in set(files()) - before:
            os.utime(file.parent, (age, age))
    scan(range(100), "a", gb)
    scan(range(100), "c", gb)
    assert sum(file.stat().st_size for file in files()) <= 5e6
    assert len(scan(range(100), "a", gb)) == 100
    assert scan(range(100), "b", gb) == []


def test_a_set_larger_than_the_limit_still_gains_and_spares_the_features():
    gb = 2 * 2.1e6 / 1e9
    scan(range(50), gb=gb, kind="features")
    scan(range(100, 400), gb=gb)
    assert len(scan(range(70, 400), gb=gb)) >= 50
    assert len(scan(range(50), gb=gb, kind="features")) == 50


def test_a_limit_of_zero_empties_it():
    scan(range(9))
    assert scan(range(9), gb=0) == [] and files() == []


def test_new_values_replace_those_that_the_job_did_not_use():
    gb = 2 * 2.1e6 / 1e9
    scan(range(90), gb=gb)
    scan([*range(10), *range(100, 150)], gb=gb)
    assert len(scan([*range(10), *range(100, 150)], gb=gb)) == 60
    assert sum(file.stat().st_size for file in files()) <= 2.1e6


def test_files_of_an_earlier_release_count_towards_the_limit(tmp_path):
    (old := tmp_path / "runs/pixels/0123/a.bin").parent.mkdir(parents=True)
    old.write_bytes(bytes(2_000_000))
    scan(range(50), gb=2 * 2.1e6 / 1e9)
    assert not old.parent.exists()


def test_threads_read_while_one_writes():
    scan(range(50))
    cache = Cache("pixels", "a", 1)
    with ThreadPoolExecutor(3) as pool:
        for key, found in enumerate(pool.map(cache.get, range(50))):
            assert found == value(key)
            cache.put(100 + key, value(100 + key))
            cache.flush()
    assert len(scan(range(100, 150))) == 50


def test_a_job_that_holds_the_lock_only_costs_the_work(monkeypatch):
    monkeypatch.setattr("trainer.core.cache._PATIENCE", 0.01)
    scan(range(3))
    with closing(sqlite3.connect(files()[0])) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert scan(range(3)) == []
    assert scan(range(3)) == [0, 1, 2]


@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_file_gives_no_wrong_value_and_heals(cut):
    page = 1 << 14
    for place in [
        0,
        16,
        18,
        28,
        44,
        100,
        page - 30,
        page,
        2 * page - 9,
        3 * page - 4,
        -page,
        -9000,
    ]:
        scan([], gb=0)
        scan(range(3))
        (file,) = files()
        data = bytearray(file.read_bytes())
        data[place] ^= 0x81
        file.write_bytes(data[:place] if cut else data)
        scan(range(3))
        scan(range(3))
        assert scan(range(3)) == [0, 1, 2], place


def test_a_folder_that_cannot_be_written_only_costs_the_work(tmp_path):
    (tmp_path / "runs").write_text("a file")
    assert scan(range(3)) == scan(range(3)) == []


@pytest.mark.slow
def test_two_jobs_share_a_cache_too_small_for_both_and_one_is_killed():
    code = (
        "from tests.core.test_cache import scan\nimport sys\nprint(flush=True)\n"
        "for turn in range(int(sys.argv[1])): scan(range(turn % 50, 90), str(turn % 3), 6e-3)"
    )
    jobs = [
        subprocess.Popen([sys.executable, "-c", code, n], env=environment(), stdout=subprocess.PIPE)
        for n in ("1000000", "12")
    ]
    try:
        jobs[0].stdout.readline()
        jobs[1].communicate()
        assert jobs[1].returncode == 0 and jobs[0].poll() is None
    finally:
        jobs[0].kill()
        jobs[0].communicate()
    scan(range(90), "0", 6e-3)
    assert len(scan(range(90), "0", 6e-3)) == 90
