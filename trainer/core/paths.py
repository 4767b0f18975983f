"""Where the stages put their outputs, from the project's folder. dvc.yaml names the same paths."""

from pathlib import Path

DATA = Path("artifacts/data")
MODEL = Path("artifacts/model")
EVAL = Path("artifacts/eval")
RELEASE = Path("artifacts/release")
REPORT = Path("artifacts/report")

DATA_METRICS = Path("metrics/data.json")
TRAIN_METRICS = Path("metrics/train.json")
EVAL_METRICS = Path("metrics/eval.json")
SUMMARY = Path("metrics/summary.md")
HISTORY = Path("metrics/plots/history.csv")
CONFUSION = Path("metrics/plots/confusion.csv")
