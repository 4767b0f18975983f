"""Path templates such as `{split}/{label}/{}`, which turn an image's path into columns."""

import re
import string
from collections import Counter
from contextlib import suppress

from . import cells

_FIELD = re.compile(r"\{([^{}/]*)\}")


class Pattern:
    """`{name}` makes a column and `{}` makes none. Each takes one character or more. `{#}` is a
    `{}` of digits.

    A field ends at the first place where the text after it stands, and the last field of a name
    takes what is left; a last `{#}` is taken off first. So nothing is tried twice, and matching
    takes linear time. Only a final `{}` crosses a `/`. Letter case is ignored in the text that
    ends the pattern, as in `.JPG`.
    """

    def __init__(self, template: str, folder: str | None = None) -> None:
        """The template starts inside `folder`. Raises ValueError, with the reason."""
        self._start = f"{folder}/" if folder else ""
        template = cells.text(template).replace("\\", "/").removeprefix("./")
        # For each folder and then the file: text, field, text, ..., text.
        self._levels = [_FIELD.split(level) for level in template.split("/")]
        self._fields = [name.strip("# ") for level in self._levels for name in level[1::2]]
        self._is_open = template.endswith("{}")
        self.columns = tuple(filter(None, self._fields))
        if re.search("[{}]", _FIELD.sub("", template)):
            raise ValueError(f"a brace in {template} has no partner.")
        if not self._fields or [""] in self._levels:
            raise ValueError("write a file's path in data.path with fields, as in {label}/{}.")
        if re.search(r"\}\{(?!#\}[^{/]*(/|$))", template):
            raise ValueError(f"two fields touch in {template}, so nothing says where one ends.")
        uses = Counter(map(cells.column_key, self.columns))
        if twice := [name for name in self.columns if uses[cells.column_key(name)] > 1]:
            raise ValueError(f"{{{twice[0]}}} stands twice. Write {{}} for one of them.")

    def match(self, path: str) -> tuple[str, ...] | None:
        """The path's text in each of `columns`, or None where it does not fit."""
        names = cells.text(path[len(self._start) :]).split("/", len(self._levels) - 1)
        if len(names) < len(self._levels) or not path.startswith(self._start):
            return None
        if self._is_open and "/" in names[-1]:  # what lies deeper belongs to the final {}
            names[-1] = names[-1].partition("/")[0] + "/"
        elif "/" in names[-1]:
            return None
        if end := self._levels[-1][-1]:
            stem, own = names[-1][: -len(end)], names[-1][-len(end) :]
            names[-1] = stem + end if own.lower() == end.lower() else names[-1]
        with suppress(ValueError):
            levels = zip(self._levels, names, strict=True)
            texts = [text for level, name in levels for text in _cut(name, level)]
            return tuple(text for field, text in zip(self._fields, texts, strict=True) if field)
        return None


def _cut(name: str, level: list[str]) -> list[str]:
    """The text of each field in a name. Raises ValueError where it does not fit."""
    if level == [name]:
        return []
    if len(level) < 3 or not (name.startswith(level[0]) and name.endswith(level[-1])):
        raise ValueError(name)
    at, rest, texts = len(level[0]), name.removesuffix(level[-1]), []
    if level[-2] == "#":
        before = rest.rstrip(string.digits)
        texts = [*_cut(before, level[:-2]), rest[len(before) :]]
    else:
        for fixed in level[2:-1:2]:
            found = rest.index(fixed, at + 1)
            texts.append(rest[at:found])
            at = found + len(fixed)
        texts.append(rest[at:])
    if not all(t.isdigit() if f == "#" else t for f, t in zip(level[1::2], texts, strict=True)):
        raise ValueError(name)
    return texts
