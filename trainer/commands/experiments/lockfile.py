"""Whether a revision's dvc.lock describes that revision: its params, code and data pointers.

`dvc status` reads only the workspace, and needs the data there. Here a DVC pointer stands for the
data that it points to, so a fresh clone can check any commit.
"""

import hashlib
from typing import Any

from ...core.errors import UserError, listed
from .runs import Run, how_to_run
from .store import WORKSPACE, Store


def require_fresh(store: Store, a: list[Run], b: list[Run]) -> None:
    """A gate must not go by results that some other params, code or data gave."""
    for letter, runs in (("B", b), ("A", a)):
        for run in runs:
            changed = run.stale or _changed_inputs(store, run.revision, letter == "B")
            if changed:
                what = "params.yaml" if run.stale else "code or data"
                raise UserError(
                    f"The gate cannot judge {letter}. The results of '{run.name}' are older than "
                    f"its {what} ({listed(changed)}).",
                    hint=how_to_run(run.name),
                )


def _changed_inputs(store: Store, revision: str, is_candidate: bool) -> list[str]:
    """What differs from dvc.lock, in evaluate and the stages before it."""
    from dvc.repo.graph import collect_pipeline

    changed, unversioned = [], []
    with store.at(revision) as repo:
        last = repo.stage.load_one(repo.fs.join(repo.root_dir, "dvc.yaml"), "evaluate")
        stages = collect_pipeline(last, repo.index.graph)
        cached = [out for out in repo.index.outs if out.use_cache]
        for stage in (one for one in stages if not one.is_data_source):
            if stage.cmd_changed:
                changed.append(f"the command of {stage.name}")
            for dep in stage.deps:
                outs = [out for out in cached if out.fs.overlaps(out.fs_path, dep.fs_path)]
                if not outs and store.is_unversioned(dep.def_path):
                    unversioned.append((dep.def_path, dep.hash_info.value))
                elif _is_changed(store, revision, dep, outs):
                    changed.append(dep.def_path)
    # Data outside git and DVC belongs to no commit, so only what is checked out answers for it.
    if revision == WORKSPACE or (is_candidate and store.is_head(revision)):
        changed += [path for path, locked in unversioned if store.differs_on_disk(path, locked)]
    return list(dict.fromkeys(changed))


def _is_changed(store: Store, revision: str, dep: Any, outs: list[Any]) -> bool:
    """`outs` are the pointers and the stages' outputs that hold `dep`, or lie in it."""
    is_whole = bool(outs) and outs[0].fs_path == dep.fs_path
    if outs and not outs[0].stage.is_data_source:
        # A part of an earlier stage's output is vouched for by that stage's own inputs.
        return is_whole and outs[0].hash_info != dep.hash_info
    is_on_disk = revision == WORKSPACE and all(out.exists for out in outs)
    if is_on_disk or not (outs or dep.isdir()):  # params, and a commit's single files
        return bool(dep.workspace_status())
    found = outs[0].hash_info.value if is_whole else _hash(store, revision, dep)
    return bool(found != dep.hash_info.value)


def _hash(store: Store, revision: str, dep: Any) -> str:
    """The hash that DVC would find once the revision and its pointers' data were checked out."""
    from dvc_data.hashfile.hash_info import HashInfo
    from dvc_data.hashfile.tree import Tree

    files, tree = dep.repo.dvcfs.fs, Tree()
    top = "/" + "/".join(dep.fs.relparts(dep.fs_path, dep.repo.root_dir))
    with store.unless_missing():
        if files.isfile(top):
            return str(files.info(top).get("md5"))
        for parent, _, names in files.walk(top, detail=True, dvcfiles=True, on_error="raise"):
            for name, info in names.items():
                path = f"{parent}/{name}"
                md5 = info.get("md5") or hashlib.md5(files.cat_file(path)).hexdigest()
                tree.add(tuple(path[len(top) + 1 :].split("/")), None, HashInfo("md5", md5))
        tree.digest()
        return str(tree.hash_info.value)
    raise store.missing(f"The list of files in {dep.def_path}", revision)
