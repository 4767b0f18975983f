"""A project's files, and the record of them, by which upgrade tells what was edited since.

Version 1 of the record was .oarlock.json, in a project with its own copy of trainer/. Up to
version 2, some params had other defaults: see `upgrade`.
"""

import json
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import BaseModel

from ...core.code import STAGES, digest_file, stage_digest, text_digest
from ...core.errors import UserError
from ...core.files import atomic_file, read_versioned
from ...core.paths import ROOT
from ...version import __version__
from .carried import carried_names

Files = dict[str, bytes]  # by path in the project
Changes = dict[str, bytes | None]  # None removes the file

RECORD_FILE = ".oarlock/project.json"
FIRST_RECORD_FILE = ".oarlock.json"
FORMAT_VERSION = 3
OWN_FOLDERS = (
    *("artifacts", "metrics", "runs", "dvc_plots", ".oarlock"),
    *("stages", "plugins", "recipes", "curation", "review", "data/sample", "data/weights"),
)

_HEAD = "# What reproduces this project. `oarlock upgrade` renews its own lines, and keeps yours."
_PADDLE_INDEX = "--extra-index-url https://www.paddlepaddle.org.cn/packages/stable/"
_PINNED = (
    *("dvc", "jinja2", "matplotlib", "numpy", "opencv-python-headless"),
    *("paddlepaddle", "paddlepaddle-gpu", "pillow", "pyarrow", "pydantic", "pyyaml"),
    *("python-calamine", "safetensors", "scipy"),
)


class Record(BaseModel):
    format_version: int
    oarlock: str  # the version that wrote it
    files: dict[str, str]  # the digest of each file as Oarlock made it


def read_records(project: Path) -> list[Record]:
    """None, or one; or, after a killed upgrade from version 1, the new and then the old."""
    files = (project / name for name in (RECORD_FILE, FIRST_RECORD_FILE))
    return [_read_record(file) for file in files if file.is_file()]


def _read_record(file: Path) -> Record:
    with suppress(ValueError):
        record = Record.model_validate(read_versioned(file, "project", FORMAT_VERSION))
        if not any(Path(name).anchor or ".." in Path(name).parts for name in record.files):
            return record
    raise UserError(f"{file} is damaged. Restore it with `git checkout`.")


def record_bytes(files: Files) -> bytes:
    digests = {name: text_digest(files[name]) for name in sorted(files)}
    record = Record(format_version=FORMAT_VERSION, oarlock=__version__, files=digests)
    return f"{record.model_dump_json(indent=2)}\n".encode()


def maintained_files() -> Files:
    """Those that `oarlock upgrade` renews, unless the user has edited them."""
    # A clone's dvc.yaml, with each stage's digest in the place of its folders under trainer/.
    pipeline = re.sub(
        r"( +- )stages/(\w+)\.py\n(?: +- trainer/.*\n)+",
        lambda found: f"{found[1]}stages/{found[2]}.py\n{found[1]}{digest_file(found[2])}\n",
        (ROOT / "dvc.yaml").read_text("utf-8"),
    )
    return {
        **_carried("stages/", "plugins/", "recipes/", "curation/", "data/weights/"),
        **_unconverted("stages", "plugins", "curation", "metrics", "data/weights"),
        # The pins in requirements.txt may not install on another Python.
        ".python-version": "{}.{}\n".format(*sys.version_info).encode(),
        "README.md": Path(__file__).with_name("project_readme.md").read_bytes(),
        "dvc.yaml": pipeline.encode(),
        # With no line end, git cannot convert one.
        **{digest_file(stage): stage_digest(stage).encode() for stage in STAGES},
    }


def starting_files(with_sample: bool) -> Files:
    """Those that are the user's from the start."""
    sample = _carried("data/sample/") | _unconverted("data/sample") if with_sample else {}
    return _carried("params.yaml", ".gitignore", ".dvcignore", ".dvc/") | sample


def _carried(*starts: str) -> Files:
    return {n: (ROOT / n).read_bytes() for n in carried_names(ROOT) if n.startswith(starts)}


def _unconverted(*folders: str) -> Files:
    """DVC hashes these folders, so a line-end conversion by git would make their stages stale."""
    return {f"{folder}/.gitattributes": b"* -text\n" for folder in folders}


def requirements_file(project: Path) -> Files:
    """Where Oarlock came from, and the pins. A file that Oarlock did not start is left alone."""
    for name in ("requirements.txt", "requirements-oarlock.txt"):
        file = project / name
        lines = file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else []
        if not lines or lines[0] == _HEAD:
            break
    lines = [line for line in lines if not line.startswith((_HEAD, "# oarlock ", _PADDLE_INDEX))]
    ours = ("oarlock", *_PINNED)
    theirs = [n for n in lines if canonicalize_name(re.split(r"[^\w.-]", n.strip())[0]) not in ours]
    return {name: "\n".join([_HEAD, _source(), *_pins(), *theirs, ""]).encode()}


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


def _pins() -> Iterator[str]:
    for name in _PINNED:
        with suppress(PackageNotFoundError):
            found = distribution(name)
            yield f"{name}=={found.version}"
            # Paddle 3's GPU builds share one version number; the index chooses the CUDA version.
            if name == "paddlepaddle-gpu" and not found.version.startswith("2."):
                about = found.locate_file("paddle/version/__init__.py").read_text()
                cuda = re.findall(r"^cuda_version *= *'(\d+)\.(\d+)", about, re.MULTILINE)
                yield from (f"{_PADDLE_INDEX}cu{major}{minor}/" for major, minor in cuda)


def apply_changes(project: Path, changes: Mapping[str, bytes | None]) -> None:
    """In the order given. After a failure, what was changed is put back."""
    before: Changes = {}
    try:
        for name, content in changes.items():
            was = (project / name).read_bytes() if (project / name).is_file() else None
            _put(project, name, content)
            before[name] = was
    except BaseException:
        for name, was in reversed(before.items()):
            _put(project, name, was)
        raise


def _put(project: Path, name: str, content: bytes | None) -> None:
    if content is not None:
        with atomic_file(project / name) as draft:
            draft.write_bytes(content)
        return
    (project / name).unlink(missing_ok=True)
    # Python would import a folder that holds only bytecode as an empty package.
    for folder in Path(name).parents[:-1]:
        if all(entry.name == "__pycache__" for entry in (project / folder).iterdir()):
            shutil.rmtree(project / folder, ignore_errors=True)
