"""Quiet around libraries that print from C++."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import UserError


@contextmanager
def held_output(failure: str) -> Iterator[None]:
    """Keep back what is printed from C++, and show its end only if they fail."""
    streams = {1: sys.stdout, 2: sys.stderr}
    with tempfile.TemporaryFile() as log, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        saved = {number: os.dup(number) for number in streams}
        for number, stream in streams.items():
            stream.flush()
            os.dup2(log.fileno(), number)
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # the converters raise many kinds on a layer that they lack
            log.seek(0)
            lines = [*log.read().decode(errors="replace").splitlines(), *str(error).splitlines()]
            raise UserError("\n  ".join([failure, *filter(None, lines[-15:])])) from None
        finally:
            for number, stream in streams.items():
                stream.flush()
                os.dup2(saved[number], number)
                os.close(saved[number])
