"""What, beside params and data, decides a result: the code and the kind of machine."""

import os
import platform
from pathlib import Path

from ..core.files import file_digest, value_digest
from ..core.plugins import stage_dependencies
from . import cuda

_PACKAGES = ("core", "scoring", "data", "models", "runtime", "training")


def code_digest() -> str:
    """Of train's own code, and of whatever else dvc.yaml makes it depend on, such as plug-ins."""
    trainer = Path(__file__).parents[1]
    roots = {f"trainer/{package}": trainer / package for package in _PACKAGES}
    for path in stage_dependencies("train"):
        # The data and the weights have digests of their own.
        if not path.is_relative_to("artifacts") and not path.is_relative_to("data/weights"):
            roots.setdefault(path.as_posix(), path)
    files = {
        f"{name}/{file.relative_to(root).as_posix()}": file_digest(file)
        for name, root in roots.items()
        for file in (root, *root.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    return value_digest(files)


def machine_kind() -> dict[str, str]:
    """What can change the last bits of Paddle's arithmetic."""
    import paddle

    from .device import describe_device, on_cuda

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return (cuda.settings() if on_cuda() else {}) | {
        "Paddle": paddle.__version__,
        "device": describe_device(),
        "processor": names[0] if names else platform.machine(),
        "threads": os.environ.get("OMP_NUM_THREADS", "default"),
        "MKL level": os.environ.get("MKL_DEBUG_CPU_TYPE", "default"),
    }
