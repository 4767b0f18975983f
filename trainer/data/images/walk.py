"""Listing the images and other files under a folder."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError
from ...core.files import is_clutter
from .decode import IMAGE_SUFFIXES

_SUFFIXES = IMAGE_SUFFIXES | {".jxl", ".dcm"}  # so that the audit says that these cannot be read


@dataclass(frozen=True)
class Tree:
    """Paths are relative to `root`, with forward slashes. Hidden files are left out."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # folders that are links out of `root`


def _fail(error: OSError) -> None:
    raise error


def walk(root: Path, on_closed: Callable[[OSError], None] = _fail) -> Tree:
    """`on_closed` is told of each folder that does not open."""
    tree = Tree(root)
    for name in sorted(files_in(root, on_closed, tree.links.append)):
        (tree.images if is_image_name(name) else tree.others).append(name)
    tree.links.sort()
    return tree


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].strip().lower() in _SUFFIXES


def files_in(
    root: Path, on_closed: Callable[[OSError], None], on_link: Callable[[str], None]
) -> Iterator[str]:
    """The names that a `Tree` holds, in no order. `on_link` is told of its `links`."""
    real_root = root.resolve()
    # Each with the real folders that lead to it.
    folders: list[tuple[str, tuple[Path, ...]]] = [("", (real_root,))]
    while folders:
        prefix, above = folders.pop()
        try:
            entries = os.scandir(root / prefix)
        except OSError as error:
            on_closed(error)
            continue
        with entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                name = prefix + entry.name
                if not (Path(entry) if entry.is_symlink() else entry).is_dir():
                    yield name
                    continue
                real = Path(entry.path).resolve()
                if any(folder.is_relative_to(real) for folder in above):
                    continue  # a link that leads in a circle
                if entry.is_symlink() and not real.is_relative_to(real_root):
                    on_link(name)
                folders.append((f"{name}/", (*above, real)))


def refuse_links(tree: Tree, names: Iterable[str]) -> None:
    """DVC does not look behind a linked folder, so a change there would rerun nothing."""
    folders = tuple(f"{link}/" for link in tree.links)
    if behind := min((name for name in names if name.startswith(folders)), default=None):
        link = next(folder for folder in folders if behind.startswith(folder))
        raise UserError(
            f"{tree.root / link} is a link to a folder outside data.path, where DVC sees no "
            "change. Point data.path at a real folder that holds all the data; or set "
            "data.follow_links: true, and run `dvc repro -f prepare` after each change there."
        )
