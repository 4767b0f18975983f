"""prepare with a curation/ folder beside the data."""

from tests.support.made_data import as_csv, packed


def write_corrections(root, *lines):
    file = root.parent / "curation/corrections.csv"
    file.parent.mkdir(exist_ok=True)
    rows = [line.split(",") if isinstance(line, str) else line for line in lines]
    file.write_text(as_csv([["image", "column", "old", "new"], *rows]), encoding="utf-8")
    return file


def curated(root, cache_gb=None, **params):
    return packed(root, curation=root.parent / "curation", cache_gb=cache_gb, **params)
