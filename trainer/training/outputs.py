"""The train stage's outputs."""

from typing import Any

import numpy as np

from ..core.files import write_csv, write_json
from ..models.card import Card
from ..models.store import save_model
from .job import Job
from .probe import keep_one_head
from .state import TrainState


def write_results(
    job: Job, card: Card, state: TrainState, params: dict[str, Any], trained_on: np.ndarray
) -> str:
    """Save the chosen weights, or with no val split the last ones. Gives a line that says so."""
    progress = state.progress
    best = progress.best or {"epoch": progress.epoch, "weights": "raw"}
    weights = keep_one_head(state.chosen_weights(), best.get("features"))
    save_model(job.out, card, weights, params, trained_on)
    metrics = {
        "epochs": progress.epoch,
        "updates": progress.update,
        "skipped_updates": progress.skipped,
        "best_epoch": best["epoch"],
        "weights": best["weights"],
        "train_loss": progress.history[-1]["train_loss"],
    }
    chose = ""
    if "features" in best:
        metrics["features"] = best["features"]
        chose = f" They read the features `{best['features']}`."
    write_json(
        job.metrics / "train.json", metrics | ({"val": best["val"]} if progress.best else {})
    )
    # dvc.yaml plots val_loss and val_score, so those columns stand even where they are blank.
    keys = [key for row in progress.history for key in row]
    columns = list(dict.fromkeys([*keys, "val_score", "val_loss"]))
    write_csv(job.metrics / "plots" / "history.csv", columns, progress.history)
    why = "the best on val" if progress.best else "the last, as there is no val split"
    return (
        f"Saved the {best['weights']} weights of epoch {best['epoch']}, {why}, in {job.out}.{chose}"
    )
