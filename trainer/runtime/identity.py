"""What, beside params and data, decides a result: the code and the kind of machine."""

import os
import platform
from pathlib import Path

from ..core.cache import source_digest
from ..core.code import stage_digest
from ..core.files import file_digest, files_under, value_digest
from ..core.plugins import stage_dependencies
from . import cuda

# The data and the weights have digests of their own.
_NOT_CODE = ("artifacts", "data/weights", "trainer", ".oarlock")
_FEATURE_CODE = (
    "models",
    "runtime",
    "inference/loop.py",
    "inference/network_model.py",
    "data/pack.py",
)


def code_digest() -> str:
    """Of train's own code, and of whatever else dvc.yaml makes it depend on, such as plug-ins."""
    return value_digest([stage_digest("train"), _project_code()])


def feature_code_digest() -> str:
    """Of the code that decides a backbone's features, whichever stage or command runs it."""
    import cv2

    return value_digest([source_digest(*_FEATURE_CODE), _project_code(), cv2.__version__])


def _project_code() -> dict[str, str]:
    return {
        file.as_posix(): file_digest(file)
        for path in stage_dependencies("train")
        if not any(map(path.is_relative_to, _NOT_CODE))
        for file in files_under(path)
    }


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
