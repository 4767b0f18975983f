import itertools
import os

import pytest
from hypothesis import settings

from trainer.runtime.startup import load_paddle

os.environ["DVC_NO_ANALYTICS"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
load_paddle(threads=1)
# The tests write thousands of files, and none cuts the power. Their child processes still flush.
if os.name == "posix":
    os.fsync = lambda descriptor: None

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_runs_folder(monkeypatch):
    """Under `dvc`, these would send a test's runs into the real project."""
    for name in ("DVC_ROOT", "DVC_STAGE", "DVC_EXP_NAME"):
        monkeypatch.delenv(name, raising=False)


def pytest_runtest_setup(item):
    from trainer.runtime.device import gpu_count

    if item.get_closest_marker("gpu") and not gpu_count():
        pytest.skip("needs a GPU; test_simulated_device.py runs it on the simulated one")


@pytest.fixture
def simulated():
    """The simulated device's counters and switches."""
    from tests.support.simulated_device.probe import Probe
    from trainer.runtime.device import gpus

    if "simulated:0" not in gpus():
        pytest.skip("needs the simulated device's counters")
    return Probe(os.environ["CUSTOM_DEVICE_ROOT"])


@pytest.fixture(scope="session")
def tiny_pack(tmp_path_factory):
    from trainer.commands.doctor.trial import make_pack

    return make_pack(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def trial(tiny_pack, tmp_path):
    """Makes tiny projects, each in a new folder. Keyword arguments are `train` params."""
    from trainer.commands.doctor.trial import Trial

    numbers = itertools.count()

    def make(model=None, runtime=None, pack=tiny_pack, **train):
        folder = tmp_path / f"trial{next(numbers)}"
        return Trial(pack, folder, {"threads": 1} | train, model or {}, runtime or {})

    return make
