"""The files of a project that uses the installed package, made from Oarlock's own."""

import re
import sys
from pathlib import Path

from ..core.code import STAGES, digest_file, stage_digest
from ..core.places import ROOT
from .carried import carried_names

Files = dict[str, bytes]  # by path in the project

OWN_FOLDERS = (
    *("artifacts", "metrics", "runs", "dvc_plots", ".oarlock"),
    *("stages", "plugins", "recipes", "curation", "review", "data/sample", "data/weights"),
)
_MAINTAINED = ("stages/", "plugins/", "recipes/", "curation/", "data/weights/")
_SETTINGS = ("params.yaml", ".gitignore", ".dvcignore", ".dvc/")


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
