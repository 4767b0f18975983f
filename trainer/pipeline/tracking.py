"""Whether files under data/weights/, which git ignores, will reach a queue and a remote."""

from pathlib import Path

from ..core.console import shell_words
from ..core.errors import UserError
from ..core.places import real_project
from ..models.config import WEIGHTS_FOLDER


def check_under_dvc(path: Path, key: str) -> None:
    """A queued experiment runs in a copy of the project that has only what git or DVC tracks."""
    top = Path(*path.parts[: len(Path(WEIGHTS_FOLDER).parts) + 1])
    tracked = any(Path(f"{place}.dvc").is_file() for place in (path, *path.parents))
    if tracked or not Path(".dvc").is_dir():
        return
    name = shell_words(top.as_posix())
    mend = f"Run `dvc add {name}`, and commit {name}.dvc."
    if not path.exists() and (real_project() / path).exists():
        raise UserError(f"{key}: {path} is not under DVC, so this experiment lacks it. {mend}")
    if path.exists():
        print(f"{path} is not under DVC, so queued experiments and remotes will lack it. {mend}")
