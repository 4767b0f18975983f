"""Where Oarlock's own files are, where the user's project is, and what the stages write in it."""

import os
import site
import sysconfig
from pathlib import Path

# Holds trainer/, and the files that a project starts from: a checkout, or the wheel's copy of it.
ROOT = Path(__file__).resolve().parents[2]
DATA = Path("artifacts/data")
MODEL = Path("artifacts/model")
EVAL = Path("artifacts/eval")
RELEASE = Path("artifacts/release")
REPORT = Path("artifacts/report")

DATA_METRICS = Path("metrics/data.json")
TRAIN_METRICS = Path("metrics/train.json")
EVAL_METRICS = Path("metrics/eval.json")
SUMMARY = Path("metrics/summary.md")
HISTORY = Path("metrics/plots/history.csv")
CONFUSION = Path("metrics/plots/confusion.csv")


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
