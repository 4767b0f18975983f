"""The files of a project that uses the installed package, made from Oarlock's own."""

import json
import re
import sys
from contextlib import suppress
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from ...core.code import STAGES, digest_file, stage_digest
from ...core.paths import ROOT
from ...version import __version__
from .carried import carried_names

Files = dict[str, bytes]  # by path in the project

OWN_FOLDERS = (
    *("artifacts", "metrics", "runs", "dvc_plots", ".oarlock"),
    *("stages", "plugins", "recipes", "curation", "review", "data/sample", "data/weights"),
)
_MAINTAINED = ("stages/", "plugins/", "recipes/", "curation/", "data/weights/")
_SETTINGS = ("params.yaml", ".gitignore", ".dvcignore", ".dvc/")

_HEAD = "# What reproduces this project. `oarlock upgrade` renews its own lines, and keeps yours."
_PADDLE_INDEX = "--extra-index-url https://www.paddlepaddle.org.cn/packages/stable/"
_PINNED = (
    *("dvc", "jinja2", "matplotlib", "numpy", "opencv-python-headless"),
    *("paddlepaddle", "paddlepaddle-gpu", "pillow", "pyarrow", "pydantic", "pyyaml"),
    *("python-calamine", "safetensors", "scipy"),
)


def maintained_files() -> Files:
    """Those that `oarlock upgrade` renews, unless the user has edited them."""
    return {
        **_carried(*_MAINTAINED),
        **_unconverted("stages", "plugins", "curation", "metrics", "data/weights"),
        # The pins in requirements.txt may not install on another Python.
        ".python-version": "{}.{}\n".format(*sys.version_info).encode(),
        "README.md": Path(__file__).with_name("project_readme.md").read_bytes(),
        "dvc.yaml": thin_pipeline((ROOT / "dvc.yaml").read_text("utf-8")).encode(),
        # With no line end, git cannot convert one.
        **{digest_file(stage): stage_digest(stage).encode() for stage in STAGES},
    }


def settings_files() -> Files:
    """Those that are the user's from the start."""
    return _carried(*_SETTINGS)


def sample_files() -> Files:
    return _carried("data/sample/") | _unconverted("data/sample")


def thin_pipeline(text: str) -> str:
    """A clone's dvc.yaml, with each stage's digest in the place of its folders under trainer/."""
    return re.sub(
        r"( +- )stages/(\w+)\.py\n(?: +- trainer/.*\n)+",
        lambda found: f"{found[1]}stages/{found[2]}.py\n{found[1]}{digest_file(found[2])}\n",
        text,
    )


def _carried(*starts: str) -> Files:
    return {n: (ROOT / n).read_bytes() for n in carried_names(ROOT) if n.startswith(starts)}


def _unconverted(*folders: str) -> Files:
    """DVC hashes these folders, so a line-end conversion by git would make their stages stale."""
    return {f"{folder}/.gitattributes": b"* -text\n" for folder in folders}


def requirements_file(project: Path) -> dict[str, bytes]:
    """Where Oarlock came from, and the pins. A file that Oarlock did not start is left alone."""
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
