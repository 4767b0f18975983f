"""From a file of boxes to the photos, or the frames of a video, that it means."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from ...core.errors import UserError
from ...data.images.walk import Tree
from ..config import DataParams
from ..tables.table import TextFile

_BESIDE = re.compile(r"(?i)(.*/|)(?:labels|annotations)(/.*|)")


def stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def frame_number(name: str) -> int | None:
    found = re.search(r"([0-9]{1,18})\D*$", stem(name))
    return int(found[1]) if found else None


def sequence(name: str) -> str:
    """The folder of a track file's video."""
    return re.sub("(^|/)(gt|det)$", "", posixpath.dirname(name))


class BoxFiles:
    """The label files that are read together, and the photos among which theirs are."""

    def __init__(self, tree: Tree, names: Sequence[str], params: DataParams) -> None:
        self.root, self.params = tree.root, params
        self.notes: dict[str, None] = {}
        self.of_photos: set[str] = set()  # the keys of answers that are about a whole photo
        self._sequences = Counter(map(sequence, names))
        self._folders: dict[str, dict[str, str]] = {}
        inside = posixpath.normpath((params.image_folder or ".").replace("\\", "/"))
        for name in [n for n in tree.images if n.startswith(f"{inside}/")] or tree.images:
            self._folders.setdefault(posixpath.dirname(name), {})[stem(name)] = name
        self._stems = {one for photos in self._folders.values() for one in photos}

    def text(self, name: str) -> TextFile:
        return TextFile(self.root / name, self.params.encoding)

    def photo(self, name: str, stated: str | None = None) -> str:
        """For a file that labels one photo. Its name counts first: renaming leaves `stated` old."""
        written = stem(name) if stem(name) in self._stems or not stated else stated
        folders = [posixpath.dirname(name)]
        if beside := _BESIDE.fullmatch(folders[0]):
            folders += [f"{beside[1]}{word}{beside[2]}" for word in ("images", "JPEGImages")]
        # With the folder, so that train's missing 1.jpg is not taken for val's.
        home = next((folder for folder in folders if folder in self._folders), None)
        if home is None or written == stated != stem(name):
            return written
        return self._folders[home].get(written) or posixpath.join(home, written)

    def video(self, name: str) -> str:
        """A name for a track file's video, or blank where there is no other video."""
        if self._sequences.total() == 1:
            return ""
        alone = self._sequences[sequence(name)] == 1
        return sequence(name) if alone else posixpath.splitext(name)[0]

    def frames(self, name: str, title: str = "") -> dict[int, str]:
        """The photos of a track file's video, by the number that ends each one's name."""
        own, every = sequence(name), list(self._folders)
        under = [folder for folder in every if f"{folder}/".startswith(f"{own}/".lstrip("/"))]
        titles = {stem(name), title} - {"", "gt", "det", "annotations"}
        folders = (
            [folder for folder in under or every if titles & set(folder.split("/"))]
            or (under if self._sequences[own] == 1 else [])
            or [folder for folder in every if own and folder.endswith(f"{stem(own)}/img1")]
            or (every if self._sequences.total() == 1 else [])
        )
        frames: dict[int, str] = {}
        for folder in [folder for folder in folders if stem(folder) == "img1"] or folders:
            for photo in self._folders[folder].values():
                number = frame_number(photo)
                if number is not None and frames.setdefault(number, photo) != photo:
                    raise UserError(
                        f"{name}: frame {number} could be {frames[number]} or {photo}.",
                        hint="Keep its frames in a folder of their own, named as this file is.",
                    )
        return frames
