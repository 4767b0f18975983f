"""Path templates such as `{split}/{label}/{}`, which turn an image's path into columns."""

import re

from . import cells

_FIELD = re.compile(r"\{([^{}/]*)\}")
_FIELD_AND_TEXT = re.compile(r"\{([^}]*)\}([^{]*)")
_END_OF_NAME = re.compile(r"[^{/]*(\{#\}[^{/]*)?(/|$)")


class Pattern:
    """`{name}` makes a column and `{}` makes none. Each takes one character or more. `{#}` is a
    `{}` of digits.

    A field ends at the first place where the text after it stands, and the last field of a name
    takes what is left; a last `{#}` is taken off first. So matching takes linear time. Only a
    final `{}` crosses a `/`. Letter case is ignored in the text that ends the pattern, as `.JPG`.
    """

    def __init__(self, template: str, folder: str | None = None) -> None:
        """The template starts inside `folder`. Raises ValueError, with the reason."""
        self._start = f"{folder}/" if folder else ""
        template = cells.text(template).replace("\\", "/").removeprefix("./")
        fields = [name.strip("# ") for name in _FIELD.findall(template)]
        self.columns, self._levels = tuple(filter(None, fields)), template.split("/")
        if re.search("[{}]", _FIELD.sub("", template)):
            raise ValueError(f"a brace in {template} has no partner.")
        if not fields or "" in self._levels:
            raise ValueError("write a file's path in data.path with fields, as in {label}/{}.")
        if re.search(r"\}\{(?!#\}[^{/]*(/|$))", template):
            raise ValueError(f"two fields touch in {template}, so nothing says where one ends.")
        keys = list(map(cells.column_key, self.columns))
        if twice := [name for name in self.columns if keys.count(cells.column_key(name)) > 1]:
            raise ValueError(f"{{{twice[0]}}} stands twice. Write {{}} for one of them.")
        pieces = map(_piece, _FIELD_AND_TEXT.finditer(template))
        self._regex = re.compile(re.escape(template.partition("{")[0]) + "".join(pieces), re.DOTALL)
        self._groups = [group for group, name in enumerate(fields, 1) if name]

    def match(self, path: str) -> tuple[str, ...] | None:
        """The path's text in each of `columns`, or None where it does not fit."""
        inside = cells.text(path.removeprefix(self._start))
        found = path.startswith(self._start) and self._regex.fullmatch(inside)
        return tuple(found[n] for n in self._groups) if found else None

    def passes_over(self, path: str) -> bool:
        """Whether it is plainly not meant: a folder or file is named in full, and differs."""
        *folders, file = cells.text(path.removeprefix(self._start)).split("/")
        pairs = [*zip(self._levels[:-1], folders, strict=False), (self._levels[-1], file)]
        differs = any("{" not in level and level != name for level, name in pairs)
        return differs or not path.startswith(self._start)


def _piece(field: re.Match[str]) -> str:
    """The regular expression for a field and the text after it, with one group."""
    (name, text), rest = field.groups(), field.string[field.start(2) :]
    character = "[0-9]" if name == "#" else "[^/]" if name or rest else "."
    if not _END_OF_NAME.match(rest):  # a lookahead is never entered again, so nothing backtracks
        group, after = f"at{field.start()}", re.escape(text)
        return f"(?=(?P<{group}>{character}+?){after})(?P={group}){after}"
    exact, ending = (text, "") if "{" in rest else re.findall("(.*/)?(.*)", text)[0]
    whole_number = "(?<![0-9])" if name == "#" else ""
    return f"{whole_number}({character}+){re.escape(exact)}(?i:{re.escape(ending)})"
