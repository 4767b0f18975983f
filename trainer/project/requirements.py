"""A project's requirements.txt: where Oarlock came from, and the versions that decide the bytes."""

import json
import re
from contextlib import suppress
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from ..version import __version__

_HEAD = "# What reproduces this project. `oarlock upgrade` renews its own lines, and keeps yours."
_PADDLE_INDEX = "--extra-index-url https://www.paddlepaddle.org.cn/packages/stable/"
_PINNED = (
    *("dvc", "jinja2", "matplotlib", "numpy", "opencv-python-headless"),
    *("paddlepaddle", "paddlepaddle-gpu", "pillow", "pyarrow", "pydantic", "pyyaml"),
    *("python-calamine", "safetensors", "scipy"),
)


def requirements_file(project: Path) -> dict[str, bytes]:
    """Its name and content. A requirements.txt that Oarlock did not start is left alone."""
    for name in ("requirements.txt", "requirements-oarlock.txt"):
        lines = _lines(project / name)
        if not lines or lines[0] == _HEAD:
            break
    theirs = [line for line in lines if not _is_ours(line)]
    return {name: "\n".join([_HEAD, _source(), *_pins(), *theirs, ""]).encode()}


def _lines(file: Path) -> list[str]:
    return file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else []


def _is_ours(line: str) -> bool:
    name = canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])
    return name in ("oarlock", *_PINNED) or line.startswith((_HEAD, "# oarlock ", _PADDLE_INDEX))


def _source() -> str:
    """As pip recorded it (PEP 610). A bare name would fetch a stranger's package from an index."""
    try:
        origin = json.loads(distribution("oarlock").read_text("direct_url.json") or "")
    except (PackageNotFoundError, ValueError):
        return f"# oarlock {__version__}: install it from your own wheel or clone."
    if git := origin.get("vcs_info"):
        url = origin["url"].replace("file:///", "file://localhost/")  # older pips need the host
        return f"oarlock @ {git['vcs']}+{url}@{git['commit_id']}"
    return f"oarlock @ {origin['url']}"


def _pins() -> list[str]:
    lines = []
    for name in _PINNED:
        with suppress(PackageNotFoundError):
            found = distribution(name)
            lines.append(f"{name}=={found.version}")
            if name == "paddlepaddle-gpu" and not found.version.startswith("2."):
                lines += _cuda_index(found)
    return lines


def _cuda_index(paddle: Distribution) -> list[str]:
    """Paddle 3's GPU builds share one version number; the index chooses the CUDA version."""
    about = Path(str(paddle.locate_file("paddle/version/__init__.py"))).read_text("utf-8")
    cuda = re.findall(r"^cuda_version *= *'(\d+)\.(\d+)", about, re.MULTILINE)
    return [f"{_PADDLE_INDEX}cu{major}{minor}/" for major, minor in cuda]
