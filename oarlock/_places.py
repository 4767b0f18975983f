"""Where the pipeline's files are: in the user's project, or carried by this package."""

from pathlib import Path


def carried_root() -> Path:
    """The wheel's copy of the pipeline files. In a checkout, the checkout itself."""
    package = Path(__file__).resolve().parent
    return package / "_pipeline" if (package / "_pipeline").is_dir() else package.parent


def project_root() -> Path | None:
    """The project that holds the working folder."""
    here = Path.cwd()
    marks = ("dvc.yaml", "stages/check.py", "trainer/core/pack_format.py")
    for folder in (here, *here.parents):
        if all((folder / mark).is_file() for mark in marks):
            return folder
    return None


def code_root() -> Path:
    """The folder whose `trainer/` is to run."""
    return project_root() or carried_root()
