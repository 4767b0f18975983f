"""Today's private readers, under names that the tests of stored formats can keep for good."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainer.commands.stage import stage_command
from trainer.core.errors import UserError
from trainer.core.yaml12 import dump_yaml, read_yaml
from trainer.data.pack import Pack
from trainer.metrics.predictions import Predictions, PredictionsFile
from trainer.models.model_folder import read_model_config
from trainer.training.checkpoints import read_checkpoint

__all__ = [
    "Pack",
    "UserError",
    "dump_yaml",
    "read_checkpoint",
    "read_model_config",
    "read_predictions",
    "read_yaml",
    "run_stage",
]


@dataclass(frozen=True, kw_only=True)
class WholePredictions(Predictions):
    logits: np.ndarray
    probabilities: np.ndarray


def read_predictions(data, place):
    """All that a file's bytes hold, with the two matrices that Oarlock reads in blocks."""
    file = PredictionsFile(pa.BufferReader(data), place)
    read = file.read()
    whole = {name: np.concatenate(list(file.blocks(name))) for name in ("logits", "probabilities")}
    return WholePredictions(**vars(read), **whole)


def run_stage(name):
    """In this process, on the project in the working folder."""
    stage_command(name).main([], standalone_mode=False)
