"""Label lists with no full header: PaddleClas's kinds, bare paths, CelebA's and CUB-200's."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ...core.errors import UserError
from ...data.images.decode import IMAGE_SUFFIXES
from . import cells
from .table import HEAD_ROWS, OWN_READER, Row, Table, TextFile

_NUMBER = r"[+\-\u2212]?\d+(?:\.\d+)?(?:[eE][+\-]\d\d)?"
_NUMBERS = re.compile(rf"{_NUMBER}(?:,{_NUMBER})*,?")
_FILE = re.compile("|".join(map(re.escape, sorted(IMAGE_SUFFIXES))), re.IGNORECASE)
# A path may hold spaces and digits, so only its suffix tells where the numbers start.
_SPACED = re.compile(rf"(?i)([^,;|\t]*?(?:{_FILE.pattern})\"?|[^\s,;|]+)((?:\s+-?[0-9]+){{2,}})")
_PARTITION = "list_eval_partition.txt"
SIDE_FILES = ("image_class_labels.txt", "classes.txt", "train_test_split.txt")


def list_format(file: TextFile) -> str | None:
    """`celeba`, `paddleclas` or `paths`, where the first lines look like one."""
    head = list(islice(file.numbered(), HEAD_ROWS))
    if _celeba_header(head):
        return "celeba"
    pairs = [_path_and_labels(line) for _, line in head]
    if head and not any(pairs) and all(_folder_of(line) for _, line in head):
        return "paths"
    bare = sum(_is_bare(line) for _, line in head)
    if not any(pairs) or 2 * sum(map(bool, pairs)) < len(head) - bare:
        return None
    # A header makes it a TSV. A title, a comment or a damaged first row does not.
    above = [line for _, line in head[: [bool(pair) for pair in pairs].index(True)]]
    if any("\t" in line and not is_image_file(line.partition("\t")[0]) for line in above):
        return None
    return "paddleclas"


def is_image_file(path: str) -> bool:
    return path[path.rfind(".") :].strip().lower() in IMAGE_SUFFIXES


def _is_bare(line: str) -> bool:
    return is_image_file(line) and not re.search(r"[,;|\t]", line)


def _folder_of(line: str) -> str:
    parts = line.replace("\\", "/").split("/")
    return parts[-2] if len(parts) > 1 and not re.search(r"[,;|\t]", line) else ""


def read_paths(file: TextFile) -> Table:
    """A path a line, as Food-101 and DTD list each split. The class is the image's folder."""

    def rows() -> Iterator[Row]:
        for line, path in file.numbered():
            folder = _folder_of(path)
            yield Row(line, [path, folder], None if folder else "expected a path such as cat/1.jpg")

    return Table(file.path, "paths", ("image", "label"), rows)


def read_paddleclas(file: TextFile, names: Sequence[str] | None) -> Table:
    """`path class`, `path 0,1,-1` whose attributes `names` names, or `path 2 0` for tags."""
    head = list(islice(file.numbered(), HEAD_ROWS))
    pairs = {line: pair for line, words in head if (pair := _path_and_labels(words))}
    widths = Counter(len(labels) for _, labels in pairs.values()).most_common(1)
    if not widths:
        raise UserError(f"{file.path} has no line such as 'a.jpg 3' or 'a.jpg<tab>0,1,-1'.")
    width = widths[0][0]
    commas = any(re.search(r",\s*[+\-]?[\d.e+]+,?$", words) for _, words in head)
    tagged = _lists_tags(file, [labels for _, labels in pairs.values()], commas)
    columns = names or [f"attribute_{n}" for n in range(width)]
    if tagged or width == 1:
        columns = ["tags" if tagged else "label"]
    elif names and len(names) != width:
        raise UserError(f"data.names gives {len(names)} names; {file.path} has {width} attributes.")

    titles = [line for line, words in head if line < min(pairs) and not _FILE.search(words)]
    notes = tuple(f"{file.path.name} line {line} is a title." for line in titles[:3])

    def rows() -> Iterator[Row]:
        for line, words in file.numbered():
            pair = _path_and_labels(words)
            if tagged and (pair or _is_bare(words)):
                yield Row(line, pair or [words, []])
            elif pair is None:
                if line not in titles and words.strip(",;") and not words.startswith("#"):
                    yield Row(line, [words], "expected a path, a space or a tab, and numbers")
            elif len(pair[1]) != width:
                yield Row(line, [pair[0]], f"{len(pair[1])} labels where other lines have {width}")
            else:
                yield Row(line, [pair[0], *pair[1]])

    return Table(file.path, "paddleclas", ("image", *columns), rows, notes=notes)


def _lists_tags(file: TextFile, head: list[list[str]], commas: bool) -> bool:
    """Whether the numbers are the indices of an image's tags, and not one for each attribute."""
    width, count = Counter(map(len, head)).most_common(1)[0]
    repeats = any(len(set(row)) < len(row) or "-1" in row for row in head)
    if width > 1 and (repeats or count >= (0.9 if commas else 1) * len(head)):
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
    words = line.rsplit(None, 1)
    if len(words) < 2:
        return None
    path, labels = words
    if path.endswith(",") and "\t" in line:  # a space after each comma
        path, _, labels = line.rpartition("\t")
        path, labels = path.strip(), labels.replace(" ", "")
    if not path or "\t" in path or path[-1] in ",;|":
        return None
    path = path.strip('"')
    is_file = is_image_file(path)
    is_id = not re.search(r"[,;|\s]", path) or ("/" in path and not re.search("[,;|]", path))
    if _NUMBERS.fullmatch(labels) and (is_file or is_id):
        return path, labels.rstrip(",").split(",")
    return (path, [labels]) if is_file and not re.search("[,;|]", path + labels) else None


def read_celeba(file: TextFile) -> Table:
    """The count on the first line is ignored: people cut these files and leave it."""
    header = _celeba_header(list(islice(file.numbered(), HEAD_ROWS)))
    if header is None:
        raise UserError(
            f"{file.path} is not laid out as CelebA's list: a count, a line of attribute names, "
            "then a file name and one number an attribute on each line."
        )
    header_line, names = header
    partition = _partition(file)

    def rows() -> Iterator[Row]:
        for line, words in file.numbered():
            if line <= header_line:
                continue
            record = words.rsplit(None, len(names))
            if not _fits(record, len(names)):
                yield Row(line, record, f"expected a file name and {len(names)} numbers")
            elif partition:
                yield Row(line, [*record, partition.get(record[0].rpartition(".")[0])])
            else:
                yield Row(line, record)

    if not partition:
        return Table(file.path, "celeba", ("image", *names), rows)
    notes = (f"The column 'split' comes from {_PARTITION}.",)
    return Table(file.path, "celeba", ("image", *names, "split"), rows, notes=notes)


def _celeba_header(head: list[tuple[int, str]]) -> tuple[int, list[str]] | None:
    for position, (line, words) in enumerate(head[:10]):
        names = words.split()
        counted = position > 0 and head[position - 1][1].isdigit()
        if any(map(_NUMBERS.fullmatch, names)) or (len(names) < 2 and not counted):
            continue
        below = [row.rsplit(None, len(names)) for _, row in head[position + 1 :]]
        fitting = [row for row in below if _fits(row, len(names))]
        # With a space in each path, a TSV's rows would fit too; but tabs give it away.
        is_tsv = "\t" in words and all(
            row.count("\t") == words.count("\t") for _, row in head[position + 1 : position + 4]
        )
        if below and 2 * len(fitting) > len(below) and not is_tsv:
            return line, list(map(cells.text, names))
    return None


def _fits(record: list[str], width: int) -> bool:
    """A name and `width` numbers. A number too many would be left at the end of the name."""
    return (
        len(record) == width + 1
        and not re.search(r"\s[+\-]?[01]$|[,;|]$", record[0])
        and all(_NUMBERS.fullmatch(cell) and "," not in cell for cell in record[1:])
    )


def _partition(file: TextFile) -> dict[str, str]:
    """stem: split, from CelebA's own partition file where it lies in its usual place."""
    places = [file.path.with_name(_PARTITION)]
    if file.path.parent.name == "Anno":
        places.append(file.path.parent.with_name("Eval") / _PARTITION)
    for place in filter(Path.is_file, places):
        pairs = (line.rsplit(None, 1) for _, line in TextFile(place, file.encoding).numbered())
        return {p[0].rpartition(".")[0]: cells.PARTITIONS.get(p[-1], p[-1]) for p in pairs}
    return {}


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
