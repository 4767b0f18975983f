"""Path templates such as `{split}/{label}/{}`, which turn an image's path into columns."""

import re
from collections import Counter
from contextlib import suppress

from . import cells

_FIELD = re.compile(r"\{([^{}/]*)\}")


class Pattern:
    """`{name}` makes a column and `{}` makes none. Each takes one character or more.

    A field ends at the first place where the text after it stands, and the last field of a name
    takes what is left. So nothing is tried twice, and matching takes linear time. Only a final `{}`
    crosses a `/`. Letter case is ignored in the text that ends the pattern, as in `.JPG`.
    """

    def __init__(self, template: str) -> None:
        """Raises ValueError, with the reason."""
        template = cells.text(template).replace("\\", "/").removeprefix("./")
        # For each folder and then the file: text, field, text, ..., text.
        self._levels = [_FIELD.split(level) for level in template.split("/")]
        self._fields = [name.strip() for level in self._levels for name in level[1::2]]
        self._is_open = template.endswith("{}")
        self.columns = tuple(filter(None, self._fields))
        if re.search("[{}]", _FIELD.sub("", template)):
            raise ValueError(f"a brace in {template} has no partner.")
        if not self._fields or [""] in self._levels:
            raise ValueError("write a file's path in data.path with fields, as in {label}/{}.")
        if "}{" in template:
            raise ValueError(f"two fields touch in {template}, so nothing says where one ends.")
        uses = Counter(map(cells.column_key, self.columns))
        if twice := [name for name in self.columns if uses[cells.column_key(name)] > 1]:
            raise ValueError(f"{{{twice[0]}}} stands twice. Write {{}} for one of them.")

    def match(self, path: str) -> tuple[str, ...] | None:
        """The path's text in each of `columns`, or None where it does not fit."""
        names = cells.text(path).split("/", len(self._levels) - 1)
        if len(names) < len(self._levels):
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
            texts = [text for level, name in levels for text in _cut(name, level[::2])]
            return tuple(text for field, text in zip(self._fields, texts, strict=True) if field)
        return None


def _cut(name: str, fixed: list[str]) -> list[str]:
    """What stands between the `fixed` texts in a name. Raises ValueError where it does not fit."""
    if fixed == [name]:
        return []
    at, end, texts = len(fixed[0]), len(name) - len(fixed[-1]), []
    for text in fixed[1:-1]:
        found = name.index(text, at + 1, max(end, 0))
        texts.append(name[at:found])
        at = found + len(text)
    if len(fixed) < 2 or at >= end or not (name.startswith(fixed[0]) and name.endswith(fixed[-1])):
        raise ValueError(name)
    return [*texts, name[at:end]]
