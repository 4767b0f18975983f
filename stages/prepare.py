"""prepare: the user's images and labels to artifacts/data."""

from oarlock.stages import run

if __name__ == "__main__":
    run("prepare")
