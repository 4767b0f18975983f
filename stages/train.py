"""train: artifacts/data to artifacts/model."""

from oarlock.stages import run

if __name__ == "__main__":
    run("train")
