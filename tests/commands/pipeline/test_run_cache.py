"""Every param reaches the key under which DVC's run cache keeps its stage."""

import copy
from pathlib import Path

import pytest
from dvc.stage.cache import _get_cache_hash

from tests.support.projects import ROOT
from trainer.commands import stage as command
from trainer.core.params import flatten
from trainer.core.yaml12 import read_yaml

STAGES = read_yaml(ROOT / "dvc.yaml")["stages"]
OWN_PART = {"type": "plugins.mine:f", "args": {"size": [[1]], "deep": [{"nfiles": 1}]}}


def keys(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from keys(value[key], (*path, key))


@pytest.mark.parametrize("stage", ["prepare", "train", "evaluate"])
def test_a_change_to_any_key_at_any_depth_misses_the_run_cache(stage, tmp_path, monkeypatch):
    def cache_key(params):
        monkeypatch.setattr(command, "read_params", lambda: params)
        command.write_hidden_params()
        deps = [Path(dep).read_text() for dep in STAGES[stage]["deps"] if "/params/" in dep]
        sections = {name: params[name] for name in STAGES[stage]["params"]}
        return _get_cache_hash({"deps": deps, "params": sections}, key=True)

    monkeypatch.chdir(tmp_path)
    params = read_yaml(ROOT / "params.yaml")
    params["data"] |= {"kinds": {"size": "tags"}, "reader": OWN_PART}
    params["model"] |= OWN_PART
    params["train"]["augment"]["custom"] = [OWN_PART]
    params["train"]["loss"]["aux"] = {"size": 0.5}
    params["evaluate"] |= {"postprocess": OWN_PART, "metrics": {"nfiles": OWN_PART}}
    base, tried = cache_key(params), []
    for section in STAGES[stage]["params"]:
        assert section in STAGES["params"]["params"]
        for *path, last in keys(params[section], (section,)):
            holder = changed = copy.deepcopy(params)
            for step in path:
                holder = holder[step]
            holder[last] = "other"
            assert cache_key(changed) != base, (path, last)
            tried.append(last)
    assert {"size", "nfiles"} < set(tried)
    assert len(tried) > len(flatten(params[STAGES[stage]["params"][0]]))
