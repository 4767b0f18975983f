"""What the files in a project's stages/ call."""

from importlib import import_module

__all__ = ["run"]


def run(stage: str) -> None:
    """Run a stage of dvc.yaml, as a command, in the working folder's project."""
    import_module("oarlock._trainer.commands.stage").stage_command(stage)()
