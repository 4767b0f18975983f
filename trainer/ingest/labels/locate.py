"""Finding the file that a table's cell names. Where two could be meant, neither is taken."""

import posixpath
import re
from collections.abc import Iterable
from itertools import islice, takewhile
from pathlib import Path
from urllib.parse import unquote

from ...core.errors import listed
from ...core.splits import SPLITS
from ...images.walk import Tree
from ...tables import cells

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=([^&]*).*")  # Label Studio's
_ADDRESS = re.compile(
    r"(?i)file://(?:/(?=[a-z]:))?(.*)|[a-z][a-z0-9]+://([^?#]*).*|(/data/upload/.*)"
)
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name


class BadRow(Exception):
    """Its args are the audit's finding and detail."""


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


def _fold(name: str) -> str:
    return cells.text(name).casefold()


def _bare(name: str) -> str:
    return name.rpartition(".")[0]


class Locator:
    def __init__(self, tree: Tree, image_folder: str | None) -> None:
        self._root = tree.root.resolve()
        self._folder = image_folder
        self._files = {*tree.images, *tree.others}
        self._by_stem: dict[str, list[str]] = {}
        for name in tree.images:
            if image_folder is None or name.startswith(f"{image_folder}/"):
                self._by_stem.setdefault(_fold(_bare(name.rpartition("/")[2])), []).append(name)
        widths = {len(stem) for stem in self._by_stem if stem.isdigit()}
        self._id_width = widths.pop() if len(widths) == 1 else 0
        # If train/ and test/ each have a 1.jpg, then train's 2.jpg is no stand-in for test's.
        self._splits_share_names = any(
            len(set(map(split_folder, names)) - {None}) > 1
            for names in self._by_stem.values()
            if len(names) > 1
        )
        present = {split_folder(f"{top}/") for top in set(map(posixpath.dirname, tree.images))}
        self._splits_lacking = set(SPLITS) - present if present - {None} else set()
        self._old_root: str | None = None

    def find(self, cell: str, beside: str, split: str | None) -> str:
        """The file's path in data.path. `beside` is the table's folder, `split` the row's."""
        written = as_path(cell)
        if _ABSOLUTE.match(written):
            return self._absolute(written)
        for base in (beside, "") if self._folder is None else (self._folder,):
            for form in (cell, written):
                if (name := posixpath.normpath(posixpath.join(base, form))) in self._files:
                    return name
        if written.startswith("../"):
            return self._absolute(posixpath.normpath(f"{self._root.as_posix()}/{beside}/{written}"))
        found = (
            self._ending_in(written)
            or self._ending_in(self._as_id(written))
            or self._ending_in(_UPLOAD_MARK.sub("", written))
            or self._ending_in(unquote(written))
        )
        if split and self._splits_share_names and not split_folder(written):
            found = [name for name in found if split_folder(name) in (split, None)]
        if len(found) > 1 and beside:
            found = [name for name in found if name.startswith(f"{beside}/")] or found
        if len(found) > 1:
            raise BadRow(
                "ambiguous_file",
                f"it could be {listed(found, 3)}; write more of the path, or set data.image_folder",
            )
        return found[0] if found else self._from_above(written)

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
        common = common_folders(paths)
        for cut in range(1, len(common) + 1):
            former = "/".join(common[:cut]) + "/"
            sample = islice(paths.items(), 0, None, 1 + len(paths) // 1000)
            if any(self._is_there(path.removeprefix(former), beside) for path, beside in sample):
                # val/1.jpg is not train/1.jpg.
                return "" if split_folder(former) in self._splits_lacking else former
        return ""

    def _is_there(self, cell: str, beside: str) -> bool:
        try:
            return bool(self.find(cell, beside, None))
        except BadRow as problem:
            return bool(problem.args[0] != "missing_file")

    def _ending_in(self, written: str) -> list[str]:
        """The images whose path ends so, with or without the suffix, in any letter case."""
        last = _fold(written.rpartition("/")[2])
        near = self._by_stem.get(last, []) + self._by_stem.get(_bare(last), [])
        for spell in (cells.text, _fold):
            ending = f"/{spell(written)}"
            for cut in (str, _bare):
                if found := [name for name in near if f"/{spell(cut(name))}".endswith(ending)]:
                    return found
        return []

    def _as_id(self, written: str) -> str:
        """A spreadsheet turns the id 000123 into 123, or 123.0."""
        number = cells.value(written)
        return number.zfill(self._id_width) if number.isdigit() else written

    def _from_above(self, written: str) -> str:
        """A path that starts above data.path, as from the project's folder."""
        parts = written.split("/")
        for cut in range(1, len(parts)):
            name = "/".join(parts[cut:])
            if self._root.parts[-cut:] == tuple(parts[:cut]) and name in self._files:
                return name
        last = _fold(parts[-1])
        alike = self._by_stem.get(_bare(last) or last)
        raise BadRow("missing_file", "no such file" + (f"; there is {alike[0]}" if alike else ""))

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
            raise BadRow(
                "outside_path",
                "DVC watches only data.path; set it to a folder above both labels and images",
            )
        raise BadRow("missing_file", "no such file")
