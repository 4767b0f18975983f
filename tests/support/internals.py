"""Today's private readers, under names that the tests of stored formats can keep for good."""

from trainer.core.errors import UserError
from trainer.core.predictions import read_predictions
from trainer.core.yaml12 import dump_yaml, read_yaml
from trainer.data.pack import Pack
from trainer.models.card import read_card
from trainer.training.checkpoint import read_checkpoint

__all__ = [
    "Pack",
    "UserError",
    "dump_yaml",
    "read_card",
    "read_checkpoint",
    "read_predictions",
    "read_yaml",
]
