"""Refusing, before any work, scores that this machine's memory cannot hold."""

import psutil

from ..core.errors import UserError

# Bytes for one image and one attribute output, at the least: its probability, truth and decision,
# and its places in the bootstrap's matrices.
ATTRIBUTE_CELL = 24


def require_memory(needed: int, work: str, hint: str) -> None:
    """`needed` is a lower bound in bytes, so nothing that would fit is refused."""
    total = psutil.virtual_memory().total
    if needed > total:
        sizes = f"{needed / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:,.1f}"
        raise UserError(f"{work} needs over {sizes}.", hint=hint)
