"""DVC's side of a run: its files, and whether its dvc.lock is up to date, at any revision."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO

from dvc.config import Config
from dvc.dependency import Dependency
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.repo.experiments.utils import exp_refs
from dvc.repo.graph import collect_pipeline
from dvc.scm import RevError, resolve_rev
from dvc.stage import Stage
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.tree import Tree
from dvc_data.index import DataIndexDirError

from ...core.errors import UserError, nearest
from ...core.paths import find_project

WORKSPACE = "workspace"


class Store:
    """A project's git history and DVC cache; with `fetch`, its default remote too."""

    def __init__(self, root: Path, repo: Any, fetch: bool) -> None:
        self.root, self._repo, self.fetch = root, repo, fetch

    def revisions(self, side: str) -> dict[str, str]:
        """By name, the revision of each run in `side`: names and patterns, joined by commas."""
        if side and self._exists(side):  # a branch's name may hold a comma
            return {side: side}
        found: dict[str, str] = {}
        for name in map(str.strip, side.split(",")):
            if not name:  # an unset shell variable; DVC would take it for the workspace
                raise UserError(
                    "A run's name is empty. Give an experiment, a git revision or `workspace`."
                )
            matches = {name: name} if self._exists(name) else self.experiments(name)
            if not matches:
                raise self._unknown(name)
            found |= matches
        return found

    def experiments(self, pattern: str) -> dict[str, str]:
        """Those of HEAD that match, as `dvc exp show` lists them; failing any, older ones."""
        matches = [one for one in self._experiments() if fnmatchcase(one.name, pattern)]
        current = [one for one in matches if one.baseline_sha == self._repo.scm.get_rev()]
        chosen = sorted(current or matches, key=lambda one: (len(one.name), one.name))
        names = [one.name for one in chosen]
        return {one.name if names.count(one.name) == 1 else str(one): str(one) for one in chosen}

    def read(self, revision: str, paths: Iterable[Path]) -> dict[Path, bytes]:
        """Those of `paths` that are to be had."""
        with self.opener(revision) as opened:
            return {path: file.read() for path in paths if (file := opened(path))}

    @contextmanager
    def opener(self, revision: str) -> Iterator[Callable[[Path], BinaryIO | None]]:
        """Gives what opens a file until the block ends, or gives None if it is not to be had."""
        with self._at(revision) as repo, ExitStack() as stack:

            def opened(path: Path) -> BinaryIO | None:
                with self._unless_missing():
                    if revision == WORKSPACE and not self.fetch:
                        return stack.enter_context((self.root / path).open("rb"))
                    # By way of DVC's cache, since not every remote can seek.
                    file: BinaryIO = repo.dvcfs.fs.open(f"/{path.as_posix()}", "rb", cache=True)
                    return stack.enter_context(file)
                return None

            yield opened

    def folder(self, revision: str, path: Path, scratch: Path) -> Path:
        """A folder's files, copied to a new place in `scratch` unless the workspace has them."""
        if revision == WORKSPACE and (self.root / path).is_dir():
            return self.root / path
        top = Path(tempfile.mkdtemp(dir=scratch))
        with self._at(revision) as repo, self._unless_missing():
            for file in repo.dvcfs.fs.find(f"/{path.as_posix()}"):
                copy = top / file.lstrip("/")
                copy.parent.mkdir(parents=True, exist_ok=True)
                repo.dvcfs.fs.get_file(file, str(copy))
            if (top / path).is_dir():
                return top / path
        raise self.missing(path.as_posix(), revision)

    def differs_on_disk(self, path: Path | str, locked: str | None) -> bool:
        """Whether `path` is on this machine, with another hash than a lock file gives it."""
        dependency = Dependency(Stage(self._repo, wdir=str(self.root)), str(path), hash_name="md5")
        return bool(locked and dependency.exists and dependency.get_hash().value != locked)

    def changed_inputs(self, revision: str, is_candidate: bool) -> list[str]:
        """What differs from the revision's dvc.lock, in evaluate and the stages before it.

        `dvc status` reads only the workspace, and needs the data there. Here a DVC pointer stands
        for the data that it points to, so a fresh clone can check any commit.
        """
        changed, unversioned = [], []
        with self._at(revision) as repo:
            last = repo.stage.load_one(repo.fs.join(repo.root_dir, "dvc.yaml"), "evaluate")
            stages = collect_pipeline(last, repo.index.graph)
            cached = [out for out in repo.index.outs if out.use_cache]
            for stage in (one for one in stages if not one.is_data_source):
                if stage.cmd_changed:
                    changed.append(f"the command of {stage.name}")
                for dep in stage.deps:
                    outs = [out for out in cached if out.fs.overlaps(out.fs_path, dep.fs_path)]
                    if not outs and self._is_unversioned(dep.def_path):
                        unversioned.append((dep.def_path, dep.hash_info.value))
                    elif self._is_changed(revision, dep, outs):
                        changed.append(dep.def_path)
        # Data outside git and DVC is in no commit, so only what is checked out answers for it.
        scm = self._repo.scm
        if revision == WORKSPACE or (is_candidate and resolve_rev(scm, revision) == scm.get_rev()):
            changed += [path for path, locked in unversioned if self.differs_on_disk(path, locked)]
        return list(dict.fromkeys(changed))

    def missing(self, what: str, name: str) -> UserError:
        if self.fetch:
            return UserError(
                f"{what} of '{name}': neither in DVC's cache nor in its remote. Where it was run, "
                "use `dvc push` for a commit, or `dvc exp push GIT_REMOTE NAME` for an experiment."
            )
        if name == WORKSPACE:
            return UserError(f"{what}: not in the workspace. Run `dvc repro`, or add --fetch.")
        return UserError(
            f"{what} of '{name}': not in DVC's cache. Add --fetch, which reads just that from "
            "the remote. With no remote, run its params again."
        )

    def _is_unversioned(self, path: str) -> bool:
        """Whether no commit can hold it: it lies outside the project, or git ignores it."""
        place = (self.root / path).resolve()
        is_outside = not place.is_relative_to(self.root.resolve())
        return is_outside or (self._has_git() and self._repo.scm.is_ignored(place))

    def _is_changed(self, revision: str, dep: Any, outs: list[Any]) -> bool:
        """`outs` are the pointers and the stages' outputs that hold `dep`, or lie in it."""
        is_whole = bool(outs) and outs[0].fs_path == dep.fs_path
        if outs and not outs[0].stage.is_data_source:
            # A part of an earlier stage's output is vouched for by that stage's own inputs.
            return is_whole and outs[0].hash_info != dep.hash_info
        is_on_disk = revision == WORKSPACE and all(out.exists for out in outs)
        if is_on_disk or not (outs or dep.isdir()):  # params, and a commit's single files
            return bool(dep.workspace_status())
        found = outs[0].hash_info.value if is_whole else self._hash(revision, dep)
        return bool(found != dep.hash_info.value)

    def _hash(self, revision: str, dep: Any) -> str:
        """The hash that DVC would find with the revision and its pointers' data checked out."""
        files, tree = dep.repo.dvcfs.fs, Tree()
        top = "/" + "/".join(dep.fs.relparts(dep.fs_path, dep.repo.root_dir))
        with self._unless_missing():
            if files.isfile(top):
                return str(files.info(top).get("md5"))
            for parent, _, names in files.walk(top, detail=True, dvcfiles=True, on_error="raise"):
                for name, info in names.items():
                    path = f"{parent}/{name}"
                    md5 = info.get("md5") or hashlib.md5(files.cat_file(path)).hexdigest()
                    tree.add(tuple(path[len(top) + 1 :].split("/")), None, HashInfo("md5", md5))
            tree.digest()
            return str(tree.hash_info.value)
        raise self.missing(f"The list of files in {dep.def_path}", revision)

    @contextmanager
    def _at(self, revision: str) -> Iterator[Any]:
        """DVC's `Repo` at a revision."""
        try:
            with self._repo.switch(revision):
                yield self._repo
        except DvcException as error:
            raise UserError(f"DVC cannot open '{revision}': {error}") from None

    @contextmanager
    def _unless_missing(self) -> Iterator[None]:
        """Passes over a file that is not there, but not over a remote that fails."""
        try:
            yield
        except Exception as error:  # each kind of remote has its own exceptions
            is_wrapped = isinstance(error, DataIndexDirError)
            cause = (error.__cause__ or FileNotFoundError()) if is_wrapped else error
            if self.fetch and not isinstance(cause, FileNotFoundError):
                raise UserError(f"--fetch cannot read DVC's remote: {cause}") from None
            if not isinstance(error, OSError | DvcException | DataIndexDirError):
                raise

    def _exists(self, name: str) -> bool:
        if name == WORKSPACE:
            return True
        with suppress(RevError, ValueError):  # libgit2 refuses a pattern with the latter
            return self._has_git() and bool(resolve_rev(self._repo.scm, name))
        return False

    def _has_git(self) -> bool:
        return not self._repo.config["core"].get("no_scm") and not self._repo.scm.no_commits

    def _experiments(self) -> list[Any]:
        return list(exp_refs(self._repo.scm)) if self._has_git() else []

    def _unknown(self, name: str) -> UserError:
        names = [one.name for one in self._experiments()]
        branches = self._repo.scm.list_branches() if self._has_git() else []
        return UserError(
            f"'{name}' is no experiment or git revision. "
            f"{nearest(name, [*names, *branches, WORKSPACE])}\n"
            "`dvc exp list --all-commits` lists the experiments, and "
            "`dvc exp pull --no-cache GIT_REMOTE` gets those of another clone."
        )


@contextmanager
def open_store(fetch: bool = False) -> Iterator[Store]:
    root = find_project()
    if root is None or not (root / ".dvc").is_dir():
        raise UserError("This is not a DVC project. Run the command in the project's folder.")
    try:
        # dvc.api would be shorter, but it finds nothing in a project below the git root.
        repo = Repo(str(root), config=_remote(root) if fetch else {"core": {"remote": ""}})
    except DvcException as error:
        raise UserError(f"DVC cannot open this project: {error}") from None
    with repo:
        yield Store(root, repo, fetch)


def _remote(root: Path) -> dict[str, Any]:
    """The workspace's default remote. An old revision's own config may have none, or another."""
    config = Config(str(root / ".dvc"))
    name = config["core"].get("remote")
    if name not in config["remote"]:
        raise UserError("--fetch needs a default remote. Add one: `dvc remote add -d NAME URL`.")
    return {"core": {"remote": name}, "remote": config["remote"]}
