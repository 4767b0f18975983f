"""evaluate: artifacts/model to scores, per-image predictions and artifacts/release."""

from oarlock.stages import run

if __name__ == "__main__":
    run("evaluate")
