"""What prepare found, for the console and for audit.csv."""

from collections import Counter
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Literal

from ..core.console import printable
from ..core.files import write_csv
from ..tables import cells

Severity = Literal["bad", "dropped", "warning", "note"]

# finding: how a count of them reads. Each is also a count in metrics/data.json.
TITLES = {
    "ragged_row": "rows whose cells do not fit the columns",
    "missing_file": "missing files",
    "ambiguous_file": "names that fit several files",
    "outside_path": "files outside data.path",
    "unreadable_file": "unreadable images",
    "bad_label": "labels that cannot be read",
    "bad_split": "rows whose split is not train, val or test",
    "dropped_duplicate": "copies (data.duplicates, data.unlabelled)",
    "dropped_rare_class": "images of rare classes (data.rare_classes)",
    "left_out": "images that a correction leaves out",
    "stale_correction": "corrections that no longer fit",
    "pin_leak": "groups or copies that pins keep in several splits",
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
    "pixel_range": "ranges of deep images to check",
    "dark_image": "nearly black images",
    "flat_image": "images of nearly one colour",
    "tiny_image": "tiny images",
    "unlabelled": "images with no known label",
    "no_group": "images with no group",
    "unused_image": "images that no label names",
    "stray_file": "files that are not images",
}


@dataclass(frozen=True, slots=True)
class Finding:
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
        self.findings: list[Finding] = []

    def add(self, finding: str, severity: Severity, image: str, place: str, detail: str) -> None:
        texts = (cells.text(text)[:500] for text in (image, place, detail))
        self.findings.append(Finding(finding, severity, *texts))

    def count(self, *severities: Severity) -> int:
        return sum(finding.severity in severities for finding in self.findings)

    def counts(self) -> dict[str, int]:
        return dict(Counter(finding.finding for finding in self._sorted()))

    def lines(self, severity: Severity, examples: int) -> list[str]:
        """For each kind of finding, its count and its first examples."""
        by_kind: dict[str, list[Finding]] = {}
        for finding in self._sorted():
            if finding.severity == severity:
                by_kind.setdefault(finding.finding, []).append(finding)
        lines = []
        for kind, found in by_kind.items():
            shown = [printable(str(finding)[:400]) for finding in found[:examples]]
            if examples == 1:
                lines.append(f"  {TITLES[kind]}: {len(found):,}. First: {shown[0]}")
            else:
                lines += [f"  {TITLES[kind]}: {len(found):,}", *(f"    {one}" for one in shown)]
        return lines

    def write(self, path: Path) -> None:
        write_csv(path, [field.name for field in fields(Finding)], map(asdict, self._sorted()))

    def _sorted(self) -> list[Finding]:
        order = {kind: position for position, kind in enumerate(TITLES)}
        return sorted(self.findings, key=lambda finding: order[finding.finding])
