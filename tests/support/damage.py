"""A JSON value with one thing wrong in it."""

import copy
import json

REMOVED = object()
ODD = [REMOVED, None, True, 0, -1, 1.5, 2**70, float("nan"), float("inf"), "", "0.5", [], [1], {}]


def places(value, path=()):
    """The keys that lead to each thing inside `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def changed(value, path, new):
    inner = result = copy.deepcopy(value)
    for key in path[:-1]:
        inner = inner[key]
    if new is REMOVED:
        del inner[path[-1]]
    else:
        inner[path[-1]] = new
    return result


def edit_json(file, path, new):
    file.write_text(json.dumps(changed(json.loads(file.read_bytes()), path, new)))


def garbled(data, rng, within=None):
    """Cut short, or with a few of its first `within` bytes changed."""
    if rng.random() < 0.2:
        return data[: rng.integers(len(data))]
    data = bytearray(data)
    for place in rng.integers(within or len(data), size=rng.integers(1, 4)):
        data[place] = rng.choice(list(b'0123456789-.,:"[]{}eFI \xff'))
    return bytes(data)
