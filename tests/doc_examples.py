"""Reads the code out of the manual, so that tests run exactly what readers see."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def read_page(page_name):
    """A page of the manual, named as "sweeps" or "guides/sweeps", with or without its `.md`."""
    if page_name == "README":
        return (ROOT / "README.md").read_text(encoding="utf-8")
    (page,) = (ROOT / "docs").rglob(f"{page_name.removesuffix('.md')}.md")
    return page.read_text(encoding="utf-8")


def find_code_blocks(page_name, language):
    """The page's fenced blocks of one language."""
    text = read_page(page_name)
    return re.findall(rf"^```{language}\n(.*?)^```$", text, flags=re.DOTALL | re.MULTILINE)


def find_python_blocks(page_name):
    """The page's Python blocks, in order, as a list of strings."""
    return find_code_blocks(page_name, "python")
