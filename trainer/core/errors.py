"""Mistakes that the user can fix, and how a command ends on one."""

import difflib
import errno
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .console import printable
from .paths import is_installed


class UserError(Exception):
    """A failure that the user can fix. It reads "KEY: MESSAGE HINT".

    `key` is the param, option or place at fault, and `hint` says what to do. A caller that knows
    them better gives its own with `replace`, and never edits the text.
    """

    def __init__(self, message: str, *, key: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.key, self.hint = message, key, hint

    def replace(self, *, key: str | None = None, hint: str | None = None) -> "UserError":
        return UserError(self.message, key=key or self.key, hint=hint or self.hint)

    def __str__(self) -> str:
        text = f"{self.key}: {self.message}" if self.key else self.message
        gap = "\n" if "\n" in text else " "
        return f"{text}{gap}{self.hint}" if self.hint else text


class Interrupted(UserError):
    """The run was asked to stop, and has saved its work."""


def nearest(name: str, options: Iterable[str]) -> str:
    """A sentence that offers the option most like `name`, or else lists the options."""
    by_folded = {option.casefold(): option for option in options}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if close:
        return f"Did you mean '{by_folded[close[0]]}'?"
    return f"Choose from: {listed(by_folded.values(), 15)}." if by_folded else "It takes none."


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few items joined by commas, with a count of the rest."""
    texts = [printable(str(item)) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def explain(error: BaseException) -> str | None:
    """The message for a failure that is no fault of the code; None where a traceback serves."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name == "paddle":
        return (
            "PaddlePaddle is not installed. For the CPU, run\n"
            f'  {sys.executable} -m pip install "paddlepaddle==3.3.*"\n'
            "For an NVIDIA GPU, run\n"
            f'  {sys.executable} -m pip install "paddlepaddle-gpu==3.3.*" '
            "--extra-index-url https://www.paddlepaddle.org.cn/packages/stable/BUILD/\n"
            "BUILD follows the card's compute capability: cu129 from 10.0, cu126 from 7.0, else "
            "cu118. To see yours, run\n"
            "  nvidia-smi --query-gpu=compute_cap --format=csv"
        )
    if isinstance(error, MemoryError):  # Paddle raises it for a full GPU too
        return "Out of memory. Use a smaller batch size, image size or model."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        place = f" while writing {error.filename}" if error.filename else ""
        return f"The disk is full{place}. Free some space and run the same command again."
    if isinstance(error, OSError) and error.filename and not _through_users_code(error):
        return f"{error.filename}: {error.strerror}."
    return None


def _through_users_code(error: BaseException) -> bool:
    """Whether it came out of a plug-in, whose author needs the traceback."""
    ours = (__name__.partition(".")[0], "__main__")
    return any(
        Path(frame.f_code.co_filename).is_file()
        and not is_installed(Path(frame.f_code.co_filename))
        and frame.f_globals.get("__name__", "").partition(".")[0] not in ours
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the process without a traceback on a user's mistake or Ctrl-C."""
    try:
        yield
    except KeyboardInterrupt:
        # Never 0: DVC would record a partial output as the stage's result.
        print("Interrupted.", file=sys.stderr)
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        message = "\n".join(map(printable, message.split("\n")))
        print(message if isinstance(error, Interrupted) else f"Error: {message}", file=sys.stderr)
        raise SystemExit(1) from None
