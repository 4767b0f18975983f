"""report: the other stages' outputs to artifacts/report/index.html and metrics/summary.md."""

from oarlock.stages import run

if __name__ == "__main__":
    run("report")
