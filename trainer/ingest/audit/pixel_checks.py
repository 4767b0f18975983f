"""The audit of the pixels."""

import numpy as np

from ..config import DataParams
from ..findings import Audit
from ..listing import Entry


def check_pixels(entries: list[Entry], facts: np.ndarray, params: DataParams, audit: Audit) -> None:
    """`facts` holds each entry's `images.decode.FACTS` record."""
