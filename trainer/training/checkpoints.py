"""Checkpoints: folders of safetensors and JSON, written whole and checked when read."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load, save

from ..core.errors import UserError, explain
from ..core.files import atomic_folder, check_version, value_digest
from ..models.tensors import Tensors

VERSION = 1
_STATE = "state.json"


class Damaged(UserError):
    """A checkpoint's files are not those that were written."""


@dataclass(frozen=True)
class Snapshot:
    """A run's state on the host."""

    about: dict[str, Any]
    tensors: dict[str, Tensors]  # model, optimizer, and where they exist ema and best

    def to_bytes(self) -> bytes:
        """For sending to the other processes."""
        flat = {f"{kind}/{n}": t for kind, named in self.tensors.items() for n, t in named.items()}
        return json.dumps(self.about).encode() + b"\0" + save(flat)

    @staticmethod
    def from_bytes(data: bytes) -> "Snapshot":
        about, flat = data.split(b"\0", 1)
        tensors: dict[str, Tensors] = {}
        for key, tensor in load(flat).items():
            kind, name = key.split("/", 1)
            tensors.setdefault(kind, {})[name] = tensor
        return Snapshot(json.loads(about), tensors)


def _write_checkpoint(folder: Path, snapshot: Snapshot) -> None:
    with atomic_folder(folder) as draft:
        checksums = {}
        for kind, tensors in snapshot.tensors.items():
            data = save(tensors)
            (draft / f"{kind}.safetensors").write_bytes(data)
            checksums[kind] = hashlib.sha256(data).hexdigest()
        state = {"format_version": VERSION, "about": snapshot.about, "tensors": checksums}
        (draft / _STATE).write_text(json.dumps(state | {"sha256": value_digest(state)}, indent=1))


def read_checkpoint(folder: Path) -> Snapshot:
    try:
        state = json.loads((folder / _STATE).read_bytes())
        check_version(state["format_version"], VERSION, f"The checkpoint {folder}")
        if state.pop("sha256") != value_digest(state):
            raise ValueError(f"{_STATE} does not match its checksum")
        tensors = {}
        for kind, checksum in state["tensors"].items():
            data = (folder / f"{kind}.safetensors").read_bytes()
            if hashlib.sha256(data).hexdigest() != checksum:
                raise ValueError(f"{kind}.safetensors does not match its checksum")
            tensors[kind] = load(data)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(f"The checkpoint {folder} is damaged: {error}.") from None
    return Snapshot(state["about"], tensors)


class Checkpoints:
    """One run's checkpoints, numbered in the order written. None is ever overwritten."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"
        self.last_added = time.monotonic()

    def _all(self) -> list[Path]:
        """Newest first."""
        return sorted(self._folder.glob("[0-9]" * 6), reverse=True)

    def add(self, snapshot: Snapshot) -> None:
        number = int(self._all()[0].name) + 1 if self._all() else 1
        try:
            _write_checkpoint(self._folder / f"{number:06}", snapshot)
        except OSError as error:
            hint = "The last good checkpoint is kept, and the run will carry on from it."
            raise UserError(explain(error) or str(error), hint=hint) from None
        self.keep(2)  # the one before is what a damaged checkpoint falls back to
        self.last_added = time.monotonic()

    def latest(self, warn: Callable[[str], None]) -> tuple[Path, Snapshot] | None:
        """The newest checkpoint that is whole."""
        for folder in self._all():
            try:
                return folder, read_checkpoint(folder)
            except Damaged as error:
                warn(f"{error} Passing over it.")
                # Out of the numbering, so that it cannot push the good one out of `keep`.
                shutil.rmtree(self._folder / "damaged", ignore_errors=True)
                folder.rename(self._folder / "damaged")
        return None

    def keep(self, count: int) -> None:
        for folder in self._all()[count:]:
            shutil.rmtree(folder)
