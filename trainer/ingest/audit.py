"""The audit: what prepare found, for the console and for audit.csv."""

from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from ..core.console import printable
from ..core.files import write_csv
from .listing import Entry
from .tables import cells

Severity = Literal["bad", "dropped", "warning", "note"]

# By severity, each finding and how a count of them reads. Each is a count in metrics/data.json.
TITLES: dict[Severity, dict[str, str]] = {
    "bad": {
        "ragged_row": "rows whose cells do not fit the columns",
        "missing_file": "missing files",
        "ambiguous_file": "names that fit several files",
        "outside_path": "files outside data.path",
        "unreadable_file": "unreadable images",
        "bad_label": "labels that cannot be read",
        "bad_box": "boxes that cannot be cut out",
        "bad_split": "rows whose split is not train, val or test",
    },
    "dropped": {
        "dropped_leak": "copies and group mates of held-out images, and tracks that cross a cut",
        "dropped_duplicate": "copies (data.duplicates)",
        "dropped_rare_class": "images of rare classes (data.rare_classes)",
        "skipped_box": "crowds, ignored regions and boxes with no area",
        "left_out": "images that a correction leaves out",
    },
    "warning": {
        "stale_correction": "corrections that no longer fit",
        "disputed_label": "labels on which labellers disagree",
        "idle_exclude": "globs in data.exclude that leave nothing out",
        "duplicate": "exact copies",
        "near_duplicate": "near copies",
        "label_conflict": "copies whose labels disagree",
        "split_leak": "copies in another split than their original",
        "group_leak": "groups that cross splits",
        "look_alikes": "sets of look-alikes too large to keep on one side",
        "rare_class": "rare classes",
        "absent_class": "classes absent from train",
        "unscorable_attribute": "attributes that a split cannot score",
        "doubtful_column": "columns to check",
        "merged_spelling": "labels read as another spelling",
        "dark_image": "nearly black images",
        "flat_image": "images of nearly one colour",
        "tiny_image": "tiny images",
        "unlabelled": "images with no known label",
        "no_group": "images with no group",
    },
    "note": {
        "unused_image": "images that no label names",
        "unmatched_image": "images that do not fit data.pattern",
        "excluded_file": "files that data.exclude leaves out",
        "stray_file": "files that are not images",
    },
}
_HEADINGS = {"bad": "Skipped", "dropped": "Dropped", "warning": "Warnings", "note": "Left alone"}
_SEVERITY = {finding: severity for severity in TITLES for finding in TITLES[severity]}


class Finding(NamedTuple):
    finding: str
    severity: Severity  # a row that is `bad` or `dropped` has exactly one such finding
    image: str
    place: str
    detail: str

    def __str__(self) -> str:
        where = f"{self.image} ({self.place})" if self.image and self.place else self.image
        return " ".join(f"{where or self.place}: {self.detail}".removeprefix(": ").split())


class Audit:
    def __init__(self) -> None:
        self.found: dict[str, list[Finding]] = {finding: [] for finding in _SEVERITY}
        # What only the user can settle. prepare stops on these; init shows them and goes on,
        # since the answers go into the params.yaml that it writes.
        self.questions: list[str] = []

    def add(self, finding: str, detail: str, image: str = "", place: str = "") -> None:
        texts = (cells.text(text)[:500] for text in (image, place, detail))
        self.found[finding].append(Finding(finding, _SEVERITY[finding], *texts))

    def flag(self, finding: str, entry: Entry, detail: str) -> None:
        self.add(finding, detail, entry.name, entry.place)

    def count(self, severity: Severity) -> int:
        return sum(len(self.found[finding]) for finding in TITLES[severity])

    def counts(self) -> Counter[str]:
        return Counter({finding: len(found) for finding, found in self.found.items() if found})

    def lines(self, severity: Severity, examples: int = 1) -> list[str]:
        """For each kind of finding, its count and its first examples."""
        lines = []
        for finding, title in TITLES[severity].items():
            if found := self.found[finding]:
                lines.append(f"  {title}: {len(found):,}")
                lines += [f"    {printable(str(one)[:400])}" for one in found[:examples]]
        return lines

    def summary(self, path: Path) -> list[str]:
        lines = []
        for severity in TITLES:
            if found := self.lines(severity):
                lines += [f"{_HEADINGS[severity]}:", *found]
        return [*lines, f"All findings are in {path}." if lines else "The audit found nothing."]

    def write(self, path: Path) -> None:
        rows = (one._asdict() for found in self.found.values() for one in found)
        write_csv(path, Finding._fields, rows)
