"""A copy of the project in which trials run, and saving its state as a DVC experiment.

`dvc exp run --temp` would pack and hash the data anew for each trial, and could not be given
weights that the workspace lacks.
"""

import os
import shutil
from pathlib import Path

from dvc.config import Config
from dvc.repo import Repo
from dvc.repo.experiments.refs import ExpRefInfo

from ...core import paths
from ...core.errors import UserError
from ...core.files import scratch_folder
from ...models.config import WEIGHTS_FOLDER
from ..experiments.store import Store
from ..project.repository import run_in


class Workspace:
    def __init__(self, project: Path, top: Path, data: str) -> None:
        """`top` is an empty folder, which stands for the top of the git repository."""
        self._project, self._top = project, top
        self.head = self._git("rev-parse", "--verify", "HEAD")
        self._git_folder = self._git("rev-parse", "--absolute-git-dir")
        self._tree = self._git("write-tree")
        self.folder = top / self._git("rev-parse", "--show-prefix")
        if not Path(data).is_absolute():
            if not (self.folder / data).resolve().is_relative_to(top.resolve()):
                message = f"{data} lies outside the repository, where a copy cannot find it."
                raise UserError(message, key="data.path", hint="Give its absolute path.")
            self._bring(data)
        tracked = self._git("ls-files", "-z").split("\0")
        for name in (WEIGHTS_FOLDER, "curation", "plugins", "dvc.lock", *filter(None, tracked)):
            self._bring(name)
        with Repo(str(project)) as repo:
            cache = str(Path(repo.cache.legacy.path).resolve())
        with Config(str(self.folder / ".dvc")).edit("local") as config:
            config["core"]["no_scm"], config["cache"]["dir"] = True, cache

    def save(self, name: str, message: str) -> None:
        """Commit the tracked files and the results, as `dvc exp save` would."""
        env = {"GIT_DIR": self._git_folder, "GIT_WORK_TREE": str(self._top)}
        env["GIT_INDEX_FILE"] = str(self._top / ".index")
        pointers = (self.folder / WEIGHTS_FOLDER).glob("*.dvc")
        self._git("read-tree", self._tree, **env)
        self._git("add", "--update", ".", **env)
        self._git("add", "--force", "dvc.lock", "metrics", *map(str, pointers), **env)
        tree = self._git("write-tree", **env)
        commit = self._git("commit-tree", "--no-gpg-sign", "-p", self.head, "-m", message, tree)
        self._git("update-ref", str(ExpRefInfo(self.head, name)), commit)

    def has_experiment(self, name: str) -> bool:
        return bool(self._git("for-each-ref", str(ExpRefInfo(self.head, name))))

    def _bring(self, name: str) -> None:
        """Folders are only read, and may be large, so their files are linked."""
        source, copy = self._project / name, self.folder / name
        if source.exists() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, copy_function=_link)
            else:
                shutil.copy(source, copy)

    def _git(self, *args: str, **env: str) -> str:
        done = run_in(self.folder if env else self._project, "git", *args, **env)
        if done.returncode:
            hint = "Experiments need a git repository with a commit, user.name and user.email."
            raise UserError(f"`git {args[0]}` failed: {done.stderr.strip()}", hint=hint)
        return done.stdout.removesuffix("\n")


def _link(source: str, copy: str) -> None:
    if source.endswith(".dvc") or Path(source).stat().st_dev != Path(copy).parent.stat().st_dev:
        shutil.copy(source, copy)  # DVC may rewrite its pointers
    else:
        os.link(source, copy)


def copy_release(store: Store, experiment: str, folder: Path) -> None:
    revision = store.experiments(experiment)[experiment]
    with scratch_folder(store.root / "runs") as scratch:
        release = store.folder(revision, paths.RELEASE, scratch)
        shutil.copytree(release, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
