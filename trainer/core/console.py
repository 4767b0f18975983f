"""What a terminal is shown: users' text, commands to paste, and progress."""

import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 10


def printable(text: str) -> str:
    """A user's text must not be able to send control codes to the terminal."""
    return "".join(repr(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


def say(*notes: str) -> None:
    """On stderr, which leaves stdout to a command's table."""
    for note in notes:
        print(printable(note), file=sys.stderr)


def shell_words(*words: str) -> str:
    """Part of a command to paste. It has double quotes where it can: cmd.exe knows no others."""

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w%+=:,./-]+", word):
            return word
        return shlex.quote(word) if re.search(r'[$`"\\!]', word) else f'"{word}"'

    return " ".join(map(quoted, words))


def progress_bar() -> "Progress":
    """A bar whose tasks may have a `note`, shown below it. Text is never read as markup."""
    from rich.console import RenderableType
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
    from rich.text import Text

    class NotedProgress(Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            yield from super().get_renderables()
            notes = (task.fields.get("note") for task in self.tasks)
            yield from (Text(note) for note in notes if note)

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    return NotedProgress(*columns, transient=True, refresh_per_second=4)


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, and show how far they have come: off a terminal, in an occasional line."""
    if sys.stdout.isatty():
        with progress_bar() as bar:
            yield from bar.track(items, total, description=title)
        return
    last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(f"{title}: {done:,}" + (f" of {total:,}" if total else ""), flush=True)
