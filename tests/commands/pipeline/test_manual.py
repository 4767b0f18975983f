"""The manual against the code."""

import re
from pathlib import Path

import pytest

from trainer.commands.params_check import SCHEMAS
from trainer.core.params import Section
from trainer.core.yaml12 import load_yaml
from trainer.training.config import Term

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def defaults(schema, prefix):
    for name, field in schema.model_fields.items():
        value = field.get_default(call_default_factory=True)
        if isinstance(value, Term):
            yield f"{prefix}.{name}", {"type": value.type}
        elif isinstance(value, Section):
            yield from defaults(type(value), f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", value


def test_the_tables_of_params_hold_each_key_once_with_its_default():
    row = re.compile(rf"^\| `((?:{'|'.join(SCHEMAS)})\.[\w.]+)` \| `([^`]*)` \|", re.MULTILINE)
    rows = [found for page in PAGES for found in row.findall(page.read_text("utf-8"))]
    documented = {key: load_yaml(text, key) for key, text in rows}
    assert len(documented) == len(rows)
    assert documented == {
        k: v for name, schema in SCHEMAS.items() for k, v in defaults(schema, name)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
