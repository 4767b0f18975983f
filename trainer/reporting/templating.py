"""The templates of the pages, which escape all text."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

# A project's own template takes the place of ours.
_FOLDERS = (Path("plugins/report/templates"), Path(__file__).with_name("templates"))


def render(name: str, **values: Any) -> str:
    """NAME.html, with page.css and any NAME.css as `style`, and any NAME.js as `script`."""
    loader = FileSystemLoader(_FOLDERS)
    templates = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["thousands"] = "{:,}".format

    def source(*files: str) -> Markup:
        found = (file for file in dict.fromkeys(files) if file in loader.list_templates())
        return Markup("".join(loader.get_source(templates, file)[0] for file in found))

    style, script = source("page.css", f"{name}.css"), source(f"{name}.js")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = templates.get_template(f"{name}.html")
    return page.render(values, style=style, script=script, script_hash=script_hash)
