"""What `dvc repro` costs after three labels are fixed, and after a tenth more photos are added.

    python -m benchmarks.changes PHOTOS TABLE COLUMN SCRATCH [OPTIONS OF INIT]

TABLE is a CSV whose column `image` names files in the folder PHOTOS, and COLUMN holds the class.
Costs are CPU seconds. Each warm run's dvc.lock, which has a digest of every output, is compared
with that of a cold run on the same inputs.
"""

import csv
import re
import shutil
import sys
from pathlib import Path

from benchmarks.processes import run_python
from trainer.core.files import write_csv


def repro(project: Path, title: str, *options: str) -> tuple[float, bytes]:
    run = run_python(["-m", "dvc", "repro", *options], project)
    work = re.findall(r"^(?:Images|Features of)[^:]*: .* reused\.", run.output, re.MULTILINE)
    print(f"{title}: {run.cpu_seconds:.1f} s.", *work, flush=True)
    return run.cpu_seconds, (project / "dvc.lock").read_bytes()


def main(photos: Path, table: Path, column: str, scratch: Path) -> None:
    with table.open(encoding="utf-8", newline="") as file:
        rows = [
            {name: cell for name, cell in row.items() if name != "split"}
            for row in csv.DictReader(file)
        ]
    first = [row for number, row in enumerate(rows) if number % 11]
    data, project = scratch / "data", scratch / "p"

    def lay_out(some: list[dict[str, str]]) -> None:
        for row in some:
            if not (file := data / row["image"]).exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photos / row["image"], file)
        write_csv(data / "labels.csv", list(rows[0]), some)

    def fix(some: list[dict[str, str]]) -> None:
        lines = [
            {"image": row["image"], "column": column, "old": row[column], "new": rows[0][column]}
            for row in [row for row in some if row[column] != rows[0][column]][:3]
        ]
        write_csv(project / "curation/corrections.csv", list(lines[0]), lines)

    lay_out(first)
    options = ("--data", str(data), "--recipe", "probe", "--label", column, *sys.argv[5:])
    print(run_python(["-m", "oarlock", "init", project.name, *options], scratch).output)
    fix(first)
    cold, lock = repro(project, f"Cold, {len(first):,} photos")
    fix(first[100:])
    warm, _ = repro(project, "Three labels fixed")
    # Back to the cold run's labels, to compare with it. train would resume its checkpoints.
    for run_folder in project.glob("runs/*-*"):
        shutil.rmtree(run_folder)
    fix(first)
    _, same = repro(project, "Changed back", "--no-run-cache")
    print(f"  {warm / cold:.1%} of cold; the same bytes: {same == lock}")
    lay_out(rows)
    warm, same = repro(project, f"{len(rows) - len(first):,} photos added")
    shutil.rmtree(project / "runs")
    grown, lock = repro(project, f"Cold, {len(rows):,} photos", "--force")
    print(f"  {warm / grown:.1%} of that, {warm / cold:.1%} of the first; the same: {same == lock}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4]).resolve())
