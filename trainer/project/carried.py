"""Which files make up a project. The build hook reads this too, so it imports only Python's own."""

from pathlib import Path

CARRIED_FOLDERS = ("stages", "trainer", "plugins", "recipes", "docs", "data/sample")
OUTPUT_FOLDERS = ("artifacts", "metrics", "runs", "dvc_plots")
_FILES = (
    "dvc.yaml",
    "params.yaml",
    ".gitignore",
    ".dvcignore",
    ".dvc/config",
    ".dvc/.gitignore",
    "data/weights/README.md",  # and not the weights that a checkout may hold
)


def carried_names(root: Path) -> list[str]:
    """The files, as paths from `root`: a checkout, or the wheel's copy."""
    found = [
        file.relative_to(root) for folder in CARRIED_FOLDERS for file in (root / folder).rglob("*")
    ]
    return sorted(
        [name for name in _FILES if (root / name).is_file()]
        + [
            file.as_posix()
            for file in found
            if (root / file).is_file()
            and not any(part.startswith(".") or part == "__pycache__" for part in file.parts)
        ]
    )
