"""Today's private readers, under names that the tests of stored formats can keep for good."""

from trainer.cli.stage import stage_command
from trainer.core.errors import UserError
from trainer.core.yaml12 import dump_yaml, read_yaml
from trainer.models.card import read_card
from trainer.pack.reader import Pack
from trainer.scoring.predictions import read_predictions
from trainer.training.checkpoint.store import read_checkpoint

__all__ = [
    "Pack",
    "UserError",
    "dump_yaml",
    "read_card",
    "read_checkpoint",
    "read_predictions",
    "read_yaml",
    "run_stage",
]


def run_stage(name):
    """In this process, on the project in the working folder."""
    stage_command(name).main([], standalone_mode=False)
