"""Today's private readers, under names that the tests of stored formats can keep for good."""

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
]
