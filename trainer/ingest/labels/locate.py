"""Finding the file that a table's cell names. Where two could be meant, neither is taken."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from itertools import accumulate, islice, takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ...core.errors import listed
from ...core.labels import SPLITS
from ...data.images.walk import Tree
from ..tables import cells

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=([^&]*).*")  # Label Studio's
_ADDRESS = re.compile(
    r"(?i)file://(?:/(?=[a-z]:))?(.*)|[a-z][a-z0-9]+://([^?#]*).*|(/data/upload/.*)"
)
# Label Studio puts a random mark before an upload's name.
_UPLOAD = re.compile(r"(?:.*/data/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?|[0-9a-f]{8}-)([^/]+)")


class BadRow(Exception):
    def __init__(self, finding: str, detail: str) -> None:
        super().__init__(finding, detail)
        self.finding, self.detail = finding, detail


def split_folder(name: str) -> str | None:
    """The split after which one of a file's folders is named."""
    return next(filter(None, map(cells.split_name, name.split("/")[:-1])), None)


def as_path(cell: str) -> str:
    """The path in a cell, which may be an address. Nothing is ever fetched."""
    if address := _LOCAL_FILE.fullmatch(cell) or _ADDRESS.fullmatch(cell):
        cell = unquote("".join(address.groups("")))
    return posixpath.normpath(cell.replace("\\", "/"))


def common_folders(paths: Iterable[str]) -> list[str]:
    """The folders with which every path starts."""
    levels = zip(*{tuple(path.split("/")[:-1]) for path in paths}, strict=False)
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]


def common_to_paths(paths: list[str]) -> str:
    """What missing files have in common, as sentences that end in a space; else blank."""
    start = "/".join(common_folders(path.replace("\\", "/") for path in paths))
    common = [f"starts with '{start}/'"] if start else []
    if len(suffixes := {PurePosixPath(path).suffix for path in paths}) == 1:
        common.append(f"ends in '{min(suffixes)}'" if min(suffixes) else "has no suffix")
    fact = f"Every missing path {' and '.join(common)}. " if common else ""
    return fact + ("Nothing is downloaded: put the images in data.path. " if "://" in start else "")


def _starting_with(start: str, ordered: list[str]) -> slice:
    """Where the texts that start so stand in a sorted list."""
    return slice(bisect_left(ordered, start), bisect_left(ordered, f"{start}\U0010ffff"))


def _fold(name: str) -> str:
    return cells.text(name).casefold()


def _bare(name: str) -> str:
    return name.rpartition(".")[0]


class Locator:
    def __init__(self, tree: Tree, folder: str | None, left_out: Collection[str] = ()) -> None:
        """A row for an image that is `left_out` finds it, so that no other stands in for it."""
        self._elsewhere = Locator(Tree(tree.root, [*left_out]), folder) if left_out else None
        self._root, self._folder = tree.root.resolve(), folder
        self._files = {*tree.images, *tree.others, *left_out}
        inside = f"{folder}/" if folder else ""
        # Sorted by their reversed paths, the images that end alike stand together.
        names = (name for name in tree.images if name.startswith(inside))
        pairs = sorted((f"/{_fold(_bare(name))}"[::-1], name) for name in names)
        self._reversed, self._images = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        stems: dict[str, set[str | None]] = {}
        for key, name in pairs:
            stems.setdefault(key.partition("/")[0], set()).add(split_folder(name))
        widths = {len(stem) for stem in stems if stem.isdigit()}
        self._id_width = widths.pop() if len(widths) == 1 else 0
        # If train/ and test/ each have a 1.jpg, then train's 2.jpg is no stand-in for test's.
        self._splits_share_names = any(len(splits - {None}) > 1 for splits in stems.values())
        self._matches = lru_cache(maxsize=4096)(self._search)  # many rows may say just front.png
        present = {split_folder(f"{top}/") for top in set(map(posixpath.dirname, tree.images))}
        self._splits_lacking = set(SPLITS) - present if present - {None} else set()
        self._old_root: str | None = None

    def find(self, cell: str, beside: str, split: str | None, former: str = "") -> str:
        """The file's path in data.path. `beside` is the table's folder, `split` the row's."""
        cell = as_path(cell).removeprefix(former) if former else cell
        written = as_path(cell)
        is_upload = _UPLOAD.fullmatch(written) and not Path(written).is_relative_to(self._root)
        if _ABSOLUTE.match(written) and not is_upload:
            return self._absolute(written)
        for base in (beside, "") if self._folder is None else (self._folder,):
            for form in (cell, written):
                if (name := posixpath.normpath(posixpath.join(base, form))) in self._files:
                    return name
        if written.startswith("../"):
            return self._absolute(posixpath.normpath(f"{self._root.as_posix()}/{beside}/{written}"))
        found = self._matches(written, split)
        if len(found) > 1 and beside:
            found = found[_starting_with(f"{beside}/", found)] or found
        if len(found) > 1:
            some = listed(found[:3]) + (" and more" if len(found) > 3 else "")
            raise BadRow("ambiguous_file", f"it could be {some}; write more of the path")
        if not found and self._elsewhere:
            found = self._elsewhere._matches(written, split)
        return found[0] if found else self._from_above(written)

    def _search(self, written: str, split: str | None) -> list[str]:
        """The images that a path may mean, sorted."""
        # A spreadsheet turns the id 000123 into 123, or 123.0.
        number = cells.value(written)
        as_id = number.zfill(self._id_width) if number.isdigit() else written
        found = next(filter(None, map(self._ending_in, (written, as_id, unquote(written)))), [])
        if not found and (upload := _UPLOAD.fullmatch(written)):
            stored = self._ending_in(posixpath.basename(written))  # in Label Studio's own folder
            found = self._uploads.get(upload[1]) or stored or self._ending_in(upload[1])
        if split and self._splits_share_names and not split_folder(written):
            found = [name for name in found if split_folder(name) in (split, None)]
        return sorted(found)

    @cached_property
    def _uploads(self) -> dict[str, list[str]]:
        """The images by the name that Django's get_valid_filename gives them."""
        uploads: dict[str, list[str]] = {}
        for name in self._images:
            valid = re.sub(r"[^-\w.]", "", cells.text(posixpath.basename(name)).replace(" ", "_"))
            uploads.setdefault(valid, []).append(name)
        return uploads

    def former_folder(self, rows: Iterable[tuple[str, str]]) -> str:
        """What to drop from the start of the paths, where the data was moved or renamed.

        `rows` are (cell, beside). It must start every path, and no row may be found with it, or a
        photo that is not there could be taken for another folder's of the same name.
        """
        paths: dict[str, str] = {}
        for cell, beside in rows:
            path = as_path(cell)
            if "/" not in path or self._is_there(cell, beside):
                return ""
            paths[path] = beside
        for former in accumulate(f"{folder}/" for folder in common_folders(paths)):
            sample = islice(paths.items(), 0, None, 1 + len(paths) // 1000)
            if any(self._is_there(path.removeprefix(former), beside) for path, beside in sample):
                # val/1.jpg is not train/1.jpg.
                return "" if split_folder(former) in self._splits_lacking else former
        return ""

    def _is_there(self, cell: str, beside: str) -> bool:
        try:
            return bool(self.find(cell, beside, None))
        except BadRow as problem:
            return problem.finding != "missing_file"

    def _ending_in(self, written: str) -> list[str]:
        """The images whose path ends so, with or without the suffix, in any letter case."""
        folded = f"/{_fold(written)}"
        near = self._with_stem(folded) + self._with_stem(_bare(folded))
        for spell in (cells.text, _fold):
            ending = f"/{spell(written)}"
            for cut in (str, _bare):
                if found := [name for name in near if f"/{spell(cut(name))}".endswith(ending)]:
                    return found
        return []

    def _with_stem(self, ending: str) -> list[str]:
        return self._images[_starting_with(ending[::-1], self._reversed)] if ending else []

    def _from_above(self, written: str) -> str:
        """A path that starts above data.path, as from the project's folder."""
        parts = written.split("/")
        for cut in range(1, len(parts)):
            name = "/".join(parts[cut:])
            if self._root.parts[-cut:] == tuple(parts[:cut]) and name in self._files:
                return name
        last = f"/{_fold(parts[-1])}"
        alike = _starting_with((_bare(last) or last)[::-1], self._reversed)
        there = f"; there is {self._images[alike.start]}" if alike.stop > alike.start else ""
        raise BadRow("missing_file", f"no such file{there}")

    def _absolute(self, written: str) -> str:
        """A path into data.path, or into the place where the data lay when it was labelled."""
        try:
            real = Path(written).parent.resolve() / Path(written).name
            if real.is_relative_to(self._root):
                if (name := real.relative_to(self._root).as_posix()) in self._files:
                    return name
                raise BadRow("missing_file", "no such file")
            exists = real.is_file()
        except (OSError, ValueError, RuntimeError):
            exists = False
        parts = written.split("/")
        for cut in range(1, len(parts)):
            old_root, name = "/".join(parts[:cut]), "/".join(parts[cut:])
            if name in self._files and self._old_root in (None, old_root):
                if exists and not real.samefile(self._root / name) and cut == len(parts) - 1:
                    break  # only the last name agrees, and the file that is meant does exist
                self._old_root = old_root
                return name
        if exists:
            advice = "set it to a folder above both labels and images"
            raise BadRow("outside_path", f"DVC watches only data.path; {advice}")
        raise BadRow("missing_file", "no such file")
