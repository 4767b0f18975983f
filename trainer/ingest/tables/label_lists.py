"""Label lists with no full header: PaddleClas's kinds, bare paths, CelebA's and CUB-200's."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode

from ...core.errors import UserError
from ...data.images.decode import IMAGE_SUFFIXES
from ...data.images.walk import is_image_name
from . import cells
from .table import OWN_READER, Row, Table, TextFile

_NUMBER = r"[+\-\u2212]?\d+(?:\.\d+)?(?:[eE][+\-]\d\d)?"
_NUMBERS = re.compile(rf"{_NUMBER}(?:,{_NUMBER})*,?")
_FILE = re.compile("|".join(map(re.escape, sorted(IMAGE_SUFFIXES))), re.IGNORECASE)
# A path may hold spaces and digits, so only its suffix tells where the numbers start.
_SPACED = re.compile(rf"(?i)([^,;|\t]*?(?:{_FILE.pattern})\"?|[^\s,;|]+)((?:\s+-?[0-9]+){{2,}})")
_SEPARATOR = re.compile(r"[,;|\t]")
_PARTITION = "list_eval_partition.txt"
SIDE_FILES = ("image_class_labels.txt", "classes.txt", "train_test_split.txt")


def list_format(file: TextFile) -> str | None:
    """`cub`, `celeba`, `paddleclas` or `paths`, where the file looks like one."""
    if _is_cub(file.path):
        return "cub"
    if _celeba_header(head := list(file.head().values())) is not None:
        return "celeba"
    if not (labelled := sum(bool(_path_and_labels(line)) for line in head)):
        return "paths" if head and all(map(_folder_of, head)) else None
    # A header makes it a TSV. A title, a comment or a damaged first row does not.
    above = takewhile(lambda line: not _path_and_labels(line), head)
    if any("\t" in line and not is_image_name(line.partition("\t")[0]) for line in above):
        return None
    return "paddleclas" if 2 * labelled >= len(head) - sum(map(_is_bare, head)) else None


def _is_bare(line: str) -> bool:
    return is_image_name(line) and not _SEPARATOR.search(line)


def _folder_of(line: str) -> str:
    parts = line.replace("\\", "/").split("/")
    return parts[-2] if len(parts) > 1 and not _SEPARATOR.search(line) else ""


def read_paths(file: TextFile) -> Table:
    """A path a line, as Food-101 and DTD list each split. The class is the image's folder."""

    def rows() -> Iterator[Row]:
        for line, path in file.numbered():
            folder = _folder_of(path)
            yield Row(line, [path, folder], None if folder else "expected a path such as cat/1.jpg")

    return Table(file.path, "paths", ("image", "label"), rows)


def read_paddleclas(file: TextFile, names: Sequence[str] | None) -> Table:
    """`path class`, `path 0,1,-1` whose attributes `names` names, or `path 2 0` for tags."""
    head = file.head()
    labels = {line: pair[1] for line, words in head.items() if (pair := _path_and_labels(words))}
    if not labels:
        raise UserError(f"{file.path} has no line such as 'a.jpg 3' or 'a.jpg<tab>0,1,-1'.")
    width = mode(map(len, labels.values()))
    tagged = _lists_tags(file, list(labels.values()), width)
    columns = names or [f"attribute_{n}" for n in range(width)]
    if tagged or width == 1:
        columns = ["tags" if tagged else "label"]
    elif names and len(names) != width:
        raise UserError(f"data.names gives {len(names)} names; {file.path} has {width} attributes.")
    titles = [line for line in head if line < min(labels) and not _FILE.search(head[line])]

    def rows() -> Iterator[Row]:
        for line, words in file.numbered():
            pair = _path_and_labels(words)
            if tagged and (pair or _is_bare(words)):
                yield Row(line, pair or [words, []])
            elif pair:
                fault = f"{len(pair[1])} labels where other lines have {width}"
                yield Row(line, [pair[0], *pair[1]], None if len(pair[1]) == width else fault)
            elif line not in titles and words.strip(",;") and not words.startswith("#"):
                yield Row(line, [words], "expected a path, a space or a tab, and numbers")

    notes = tuple(f"{file.path.name} line {line} is a title." for line in titles[:3])
    return Table(file.path, "paddleclas", ("image", *columns), rows, notes=notes)


def _lists_tags(file: TextFile, head: list[list[str]], width: int) -> bool:
    """Whether the numbers are the indices of an image's tags, and not one for each attribute."""
    commas = any(re.search(r",\s*[+\-]?[\d.e+]+,?$", words) for words in file.head().values())
    is_even = sum(len(row) == width for row in head) >= (0.9 if commas else 1) * len(head)
    if width > 1 and (is_even or any(len(set(row)) < len(row) or "-1" in row for row in head)):
        flags = sum(all(cells.value(n) in ("0", "1", "-1") for n in row) for row in head)
        if commas or 2 * flags > len(head):
            return False
        raise UserError(
            f"{file.path} has {width} numbers on a line, such as {' '.join(head[0][:8])}, and no "
            f"header to say what they are. Add a first line that names the columns. {OWN_READER}"
        )
    # A sorted list may have its first image with two tags far down. A single one is a slip.
    pairs = filter(None, (_path_and_labels(words) for _, words in file.numbered()))
    return len(list(islice((pair for pair in pairs if len(pair[1]) > 1), 2))) == 2


def _path_and_labels(line: str) -> tuple[str, list[str]] | None:
    if spaced := _SPACED.fullmatch(line):
        return spaced[1].strip('"'), spaced[2].split()
    if len(words := line.rsplit(None, 1)) < 2:
        return None
    path, labels = words
    if path.endswith(",") and "\t" in line:  # a space after each comma
        path, _, labels = line.rpartition("\t")
        path, labels = path.strip(), labels.replace(" ", "")
    if not path or "\t" in path or path[-1] in ",;|":
        return None
    path = path.strip('"')
    is_file = is_image_name(path)
    is_id = not re.search(r"[,;|\s]", path) or ("/" in path and not re.search("[,;|]", path))
    if _NUMBERS.fullmatch(labels) and (is_file or is_id):
        return path, labels.rstrip(",").split(",")
    return (path, [labels]) if is_file and not re.search("[,;|]", path + labels) else None


def read_celeba(file: TextFile) -> Table:
    """The count on the first line is ignored: people cut these files and leave it."""
    head = list(file.head().values())
    if (header := _celeba_header(head)) is None:
        raise UserError(
            f"{file.path} is not laid out as CelebA's list: a count, a line of attribute names, "
            "then a file name and one number an attribute on each line."
        )
    names = list(map(cells.text, head[header].split()))
    in_eval = _beside(file, f"../Eval/{_PARTITION}") if file.path.parent.name == "Anno" else {}
    numbers = _beside(file, _PARTITION) or in_eval
    splits = {name.rpartition(".")[0]: cells.PARTITIONS.get(n, n) for name, n in numbers.items()}
    fault = f"expected a file name and {len(names)} numbers"

    def rows() -> Iterator[Row]:
        for line, words in islice(file.numbered(), header + 1, None):
            record = words.rsplit(None, len(names))
            split = [splits.get(record[0].rpartition(".")[0])] if splits else []
            yield Row(line, [*record, *split], None if _fits(record, len(names)) else fault)

    columns = ("image", *names, "split") if splits else ("image", *names)
    notes = (f"The column 'split' comes from {_PARTITION}.",) if splits else ()
    return Table(file.path, "celeba", columns, rows, notes=notes)


def _celeba_header(head: list[str]) -> int | None:
    """Which of these lines names the attributes."""
    for position, line in enumerate(head[:10]):
        names, below = line.split(), head[position + 1 :]
        counted = position > 0 and head[position - 1].isdigit()
        if any(map(_NUMBERS.fullmatch, names)) or (len(names) < 2 and not counted):
            continue
        fitting = sum(_fits(row.rsplit(None, len(names)), len(names)) for row in below)
        # With a space in each path, a TSV's rows would fit too; but tabs give it away.
        is_tsv = "\t" in line and all(row.count("\t") == line.count("\t") for row in below[:3])
        if 2 * fitting > len(below) and not is_tsv:
            return position
    return None


def _fits(record: list[str], width: int) -> bool:
    """A name and `width` numbers. A number too many would be left at the end of the name."""
    return (
        len(record) == width + 1
        and not re.search(r"\s[+\-]?[01]$|[,;|]$", record[0])
        and all(_NUMBERS.fullmatch(cell) and "," not in cell for cell in record[1:])
    )


def _is_cub(path: Path) -> bool:
    return path.name == "images.txt" and path.with_name(SIDE_FILES[0]).is_file()


def read_cub(file: TextFile) -> Table:
    if not _is_cub(file.path):
        raise UserError(f"{file.path} is not CUB's images.txt, with {SIDE_FILES[0]} beside it.")
    classes, names, in_train = (_beside(file, name, str.split) for name in SIDE_FILES)

    def rows() -> Iterator[Row]:
        for line, words in file.numbered():
            key, *path = words.split(None, 1)
            split = [{"1": "train", "0": "test"}.get(in_train.get(key, ""))] if in_train else []
            if path and key in classes:
                yield Row(line, [*path, names.get(classes[key], classes[key]), *split])
            else:
                yield Row(line, path, f"{SIDE_FILES[0]} has no class for the id {key[:60]}")

    columns = ("image", "label", "split") if in_train else ("image", "label")
    return Table(file.path, "cub", columns, rows)


def _beside(
    file: TextFile, name: str, cut: Callable[..., list[str]] = str.rsplit
) -> dict[str, str]:
    """The lines of `key value` in another file, if it is there."""
    side = TextFile(file.path.parent / name, file.encoding)
    pairs = (cut(words, None, 1) for _, words in side.numbered()) if side.path.is_file() else ()
    return {pair[0]: pair[1] for pair in pairs if len(pair) == 2}
