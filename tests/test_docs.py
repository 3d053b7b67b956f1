"""What the manual names must exist."""

import dataclasses
import re
from pathlib import Path

import pytest

import descant

ROOT = Path(__file__).parents[1]
PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_and_paths_lead_somewhere(name):
    page = ROOT / name
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for path in re.findall(r"`((?:storage|components|runner|experiments|tests|benchmarks)/[\w/.]*)`", text):
        assert (ROOT / path).exists(), path


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert len(PAGES) > 20
    assert [name for name in PAGES if f"]({name})" not in readme] == ["README.md"]


def first_column(heading):
    table = (ROOT / "docs/python.md").read_text().split(f"| {heading} |")[1].split("\n\n")[0]
    return [(re.findall(r"`(\w+)`", cell), rest) for cell, rest in re.findall(r"(?m)^\| (.*?) \|(.*)", table)]


def test_the_python_page_lists_the_public_names():
    assert {name for names, _ in first_column("Name") for name in names} == set(descant.__all__)


def test_the_python_page_lists_each_results_fields():
    rows = first_column("Result")
    assert len(rows) > 5
    for (name,), listed in rows:
        result = getattr(descant, name)
        is_dataclass = dataclasses.is_dataclass(result)
        fields = [field.name for field in dataclasses.fields(result)] if is_dataclass else result._fields
        assert re.findall(r"`(\w+)`", listed) == list(fields)
