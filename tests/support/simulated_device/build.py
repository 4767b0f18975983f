"""Building the simulated device, a Paddle plug-in, and running a command on it.

    python -m tests.support.simulated_device.build dvc repro

A loaded plug-in becomes Paddle's default device, so it needs a process of its own.
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from importlib.metadata import distributions, version
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def why_unavailable():
    """None where it can be built."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the simulated device needs Linux on x86-64"
    if not shutil.which("g++"):
        return "the simulated device needs g++"
    if not any(found.version.startswith("3.3.") for found in distributions(name="paddlepaddle")):
        return "the simulated device needs Paddle 3.3's CPU build"
    return None


def build():
    """The plug-in's folder. It is kept in the Python environment until a source changes."""
    paddle = Path(find_spec("paddle").origin).parent
    sources = sorted(HERE.glob("*.cc"))
    text = b"".join(path.read_bytes() for path in [*sources, HERE / "state.h"])
    key = hashlib.sha256(text + version("paddlepaddle").encode()).hexdigest()[:16]
    folder = Path(sys.prefix) / "simulated-device" / key
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "libsimulated.so").exists():
            flags = ["-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-DPADDLE_WITH_CUSTOM_DEVICE"]
            paths = [f"-I{paddle}/include", f"-L{paddle}/libs", f"-Wl,-rpath,{paddle}/libs"]
            command = ["g++", *flags, *paths, *sources, "-lphi_core", "-lcommon"]
            subprocess.run([*command, "-o", folder / "draft"], check=True)
            (folder / "draft").rename(folder / "libsimulated.so")
    return folder


def environment():
    """This process's environment, with what puts a child and its own children on the device."""
    path = filter(None, [str(HERE / "site"), os.environ.get("PYTHONPATH")])
    return os.environ | {
        "CUSTOM_DEVICE_ROOT": str(build()),
        "FLAGS_enable_api_kernel_fallback": "0",  # a missing kernel is an error, not a hidden copy
        "PYTHONPATH": os.pathsep.join(path),
    }


if __name__ == "__main__":
    sys.exit(why_unavailable() or subprocess.call(sys.argv[1:], env=environment()))
