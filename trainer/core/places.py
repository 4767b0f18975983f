"""Where Oarlock's own files are, and where the user's project is."""

import os
import site
import sysconfig
from pathlib import Path

# Holds trainer/, and the files that a project starts from: a checkout, or the wheel's copy of it.
ROOT = Path(__file__).resolve().parents[2]


def find_project() -> Path | None:
    """The project that holds the working folder."""
    here = Path.cwd()
    return next((f for f in (here, *here.parents) if (f / "dvc.yaml").is_file()), None)


def real_project() -> Path:
    """The real project. Under `dvc exp run --temp` or `--queue` the stage runs in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", "."))


def is_installed(path: Path) -> bool:
    """Whether a module's file belongs to Python or to an installed package."""
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(path.resolve().is_relative_to(Path(root).resolve()) for root in roots)
