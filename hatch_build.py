"""Puts the pipeline's files into the wheel as data, from the one copy in this repository."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CarryPipeline(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the command then reads the checkout itself
            return
        root = Path(self.root)
        carried = runpy.run_path(str(root / "trainer/commands/project/carried.py"))
        for name in carried["carried_names"](root):
            build_data["force_include"][str(root / name)] = f"oarlock/_pipeline/{name}"
