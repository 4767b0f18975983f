"""Telling a JPEG that lacks only its end marker, as some cameras write, from one cut short."""

import re
from collections.abc import Callable

END = b"\xff\xd9"
# With restart markers, so that a file cut just before one of its own takes the noise too.
_NOISE = b"".join(bytes([*range(0xDB, 0x50, -7), 0xFF, restart]) for restart in range(0xD0, 0xD8))


def lacks_only_its_end(data: bytes, pixels: Callable[[bytes], object]) -> bool:
    """If no pixel depends on what follows the file's last byte, then nothing is missing."""
    if not data.startswith(b"\xff\xd8") or not _has_every_scan(data):
        return False
    data = data.rstrip(b"\xff")  # or the noise would be read as a marker
    return pixels(data + END) == pixels(data + _NOISE + END)


def _has_every_scan(data: bytes) -> bool:
    """A progressive file cut between two scans would decode, blurred."""
    frame = data.rfind(b"\xff\xc2")
    if frame < max(0, data.rfind(b"\xff\xc0")):
        return True
    finished = 0  # coefficients that have had their last bit
    for scan in re.finditer(rb"\xff\xda\x00[\x08-\x0e]([\x01-\x04])", data[frame:]):
        components = scan[1][0]
        at = frame + scan.end() + 2 * components
        first, last, bits = data[at : at + 3].ljust(3, b"\x01")
        if bits & 0x0F == 0:
            finished += components * (last - first + 1)
    return finished >= 64 * int.from_bytes(data[frame + 9 : frame + 10], "big")
