"""The files that a wheel carries. The build hook runs this, so it imports only Python's own."""

from pathlib import Path

_CARRIED = (
    *("trainer", "stages", "plugins", "recipes", "docs", "data/sample"),
    *("curation/README.md", "dvc.yaml", "params.yaml"),
    *(".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"),
    # And not the weights that a checkout may hold.
    *("data/weights/README.md", "data/weights/.gitignore"),
)


def carried_names(root: Path) -> list[str]:
    """The files, as paths from `root`: a checkout, or the wheel's copy."""
    found = [file.relative_to(root) for name in _CARRIED for file in (root / name).rglob("*")]
    shown = [f for f in found if not any(p.startswith((".", "__pycache__")) for p in f.parts)]
    names = [*_CARRIED, *(file.as_posix() for file in shown)]
    return sorted(name for name in names if (root / name).is_file())
