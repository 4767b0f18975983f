"""Damaged copies of a file, for seeded fuzz tests. FUZZ_ROUNDS asks for a longer run."""

import os
import random

_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "15"))
_PIECES = [*(bytes([byte]) for byte in b'",;\t\n\r /\\\0\xff\xe9{[-1.'), b"../", b"NA", b"\\ud800"]


def mutations(seed):
    rng = random.Random(0)
    for _ in range(_ROUNDS):
        data = bytearray(seed.encode() if isinstance(seed, str) else seed)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            pieces = [rng.choice(_PIECES), rng.randbytes(1), data[rng.randint(0, at) : at][:20]]
            new = rng.choice(pieces)
            data[at : at + rng.choice([0, len(new), len(new), 5])] = new
        yield bytes(data)
