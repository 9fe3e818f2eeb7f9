"""The manual points only at pages and headings that exist."""

import re

import pytest

from doc_examples import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def read_prose(page):
    code = r"^```.*?^```|^ {4}[^\n]*"
    return re.sub(code, "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken.append(link)
    assert broken == []
