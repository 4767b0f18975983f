"""params: the values that DVC's run cache would overlook, to artifacts/params."""

from oarlock.stages import run

if __name__ == "__main__":
    run("params")
