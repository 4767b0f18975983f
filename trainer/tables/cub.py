"""CUB-200's layout: images.txt, with each image's class and split in files beside it, by id."""

from collections.abc import Iterator

from ..core.errors import UserError
from .table import Row, Table
from .textfile import TextFile

SIDE_FILES = ("image_class_labels.txt", "classes.txt", "train_test_split.txt")


def is_cub(file: TextFile) -> bool:
    return file.path.name == "images.txt" and file.path.with_name(SIDE_FILES[0]).is_file()


def read_cub(file: TextFile) -> Table:
    if not is_cub(file):
        raise UserError(f"{file.path} is not CUB's images.txt, with {SIDE_FILES[0]} beside it.")
    classes, names, in_train = (_by_id(file, name) for name in SIDE_FILES)

    def rows() -> Iterator[Row]:
        for line, words in file.numbered():
            key, *path = words.split(None, 1)
            if not path or key not in classes:
                yield Row(line, path, f"{SIDE_FILES[0]} has no class for the id {key[:60]}")
                continue
            split = {"1": "train", "0": "test"}.get(in_train.get(key, ""))
            label = names.get(classes[key], classes[key])
            yield Row(line, [path[0], label, split] if in_train else [path[0], label])

    columns = ("image", "label", "split") if in_train else ("image", "label")
    return Table(file.path, "cub", columns, rows)


def _by_id(file: TextFile, name: str) -> dict[str, str]:
    side = TextFile(file.path.with_name(name), file.encoding)
    if not side.path.is_file():
        return {}
    pairs = (words.split(None, 1) for _, words in side.numbered())
    return {pair[0]: pair[1] for pair in pairs if len(pair) == 2}
