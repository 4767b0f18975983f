"""The templates of the pages, which escape all text."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

# A project's own template takes the place of ours.
_LOADER = FileSystemLoader(
    (Path("plugins/report/templates"), Path(__file__).with_name("templates"))
)


def environment() -> Environment:
    templates = Environment(
        loader=_LOADER,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["thousands"] = "{:,}".format
    return templates


def source_of(name: str) -> str:
    """A style sheet or a script, as it is."""
    return _LOADER.get_source(Environment(autoescape=True), name)[0]
